// Findings, each with its source lines and its way through the steps.

function sourceView(finding) {
  const lines = finding.source.map((text, at) => {
    const line = finding.first + at;
    return el(line === finding.line ? "mark.line" : "span.line", { "data-line": line }, text + "\n");
  });
  return el("pre.lines.source", { tabindex: 0 }, el("code", null, lines));
}

function wayView(names) {
  return el("ol.way", { "aria-label": "Its way through the steps" }, names.map((name) => {
    const item = itemsByName.get(name);
    if (!item) return el("li", null, name);
    const outcome = item.missingCount && item.outcome !== "partial" ? `${item.outcome}, partial` : item.outcome;
    return el("li", null, el(`a.${tone(item.outcome)}`, { href: itemAddress(name), title: name },
      el("i.dot"), item.step, muted(outcome)));
  }));
}

function findingRow(finding, position) {
  const place = finding.line ? `${finding.file}:${finding.line}` : finding.file;
  const settled = ["refuted", "unchecked"].includes(finding.fate)
    && (finding.unplaced ?? itemsByName.get(finding.way.at(-1))?.reason);
  const summary = [
    el("span.pills", null, pill(finding.severity)),
    el("span.what", null, el("span.title", null, spans(finding.title ?? "")), el("span.name.muted", null, place)),
    finding.fate !== "new" && pill(finding.fate, finding.state),
  ];
  return fold(`.finding.${finding.fate}`, summary, () => [
    settled && el("div.aside", null, el("strong", null, capital(finding.state)), prose(settled)),
    finding.description && prose(finding.description),
    finding.source && sourceView(finding),
    finding.suggestion && el("div.aside.suggestion", null, el("strong", null, "Suggestion"), prose(finding.suggestion)),
    wayView(finding.way),
  ], position === 0 && finding.fate === "new");
}

function findingsView() {
  const order = Object.keys(run.fates);
  const entries = run.findings.map((finding) => ({ ...finding, state: run.fates[finding.fate] }));
  entries.sort((a, b) => order.indexOf(a.fate) - order.indexOf(b.fate));
  return [
    el("p.lead", null, capital(run.findingsLine) + "."),
    entries.length && browser({
      noun: "finding",
      entries,
      total: run.findingsTotal,
      facets: { Severity: "severity", State: "state" },
      words: (finding) => [`${finding.file}:${finding.line}`, finding.title, finding.description, finding.suggestion],
      draw: findingRow,
    }),
  ];
}
