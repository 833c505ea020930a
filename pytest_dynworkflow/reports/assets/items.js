// The list of items, and the panel that shows one.

const itemsByName = new Map(run.items.map((item) => [item.name, item]));
const indexOfItem = new Map(run.items.map((item, index) => [item.name, index]));
const itemAddress = (name) => `#item-${indexOfItem.get(name)}`;

function itemLink(name) {
  return itemsByName.has(name) ? el("a.name", { href: itemAddress(name) }, name) : el("span.name", null, name);
}

function outcomePills(item) {
  return [pill(item.outcome), item.missingCount && item.outcome !== "partial" && pill("partial")];
}

function itemRow(item) {
  const replayed = item.calls?.every((call) => call.state === "replayed") && "replayed";
  return el("a.row.item", { href: itemAddress(item.name) },
    el("span.pills", null, outcomePills(item)),
    el("span.what", null, el("span.name", null, item.name), item.reason && el("span.reason", null, item.reason)),
    muted(item.carried && "earlier run", replayed, item.edit?.state, item.seconds && duration(item.seconds)));
}

function itemsView() {
  return browser({
    noun: "item",
    entries: run.items,
    total: run.totals.total,
    facets: { Step: "step", Outcome: "outcome" },
    words: (item) => [item.name, item.reason, item.value, ...(item.results ?? []),
      ...(item.calls ?? []).flatMap((call) => [call.prompt, call.answer])],
    draw: itemRow,
  });
}

function readable(text) {
  try {
    // Parsing would round a long number, and the page must show what was said.
    if (/\d{16}/.test(text)) return text;
    const value = JSON.parse(text);
    return typeof value === "string" ? value : JSON.stringify(value, null, 2);
  } catch {
    return text;
  }
}

function diffView(diff) {
  let inHunk = false;
  const lines = diff.replace(/\n$/, "").split("\n").map((line) => {
    if (line.startsWith("diff --git")) inHunk = false;
    if (line.startsWith("@@")) inHunk = true;
    const kind = inHunk ? { "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "same" : "head";
    return el(`span.line.${kind}`, null, line + "\n");
  });
  return el("pre.lines.diff", { tabindex: 0 }, el("code", null, lines));
}

function labelled(title, link, ...body) {
  return [el("h4", null, title, link), body];
}

function callView(call, open) {
  const model = run.noModel.includes(call.agent) ? "no model" : call.model;
  const summary = [pill(call.state), el("strong", null, call.role), muted(call.agent, model)];
  const attempts = () => table(["#", "Result", "Time", "Spend", "Files"], call.attempts.map((attempt, at) => [
    `${at + 1}`,
    [attempt.agent && `${attempt.agent}: `, attempt.failure ? el("span.bad", null, attempt.failure) : "answered"],
    duration(attempt.seconds ?? 0),
    attempt.spend,
    el("span.links", null, fileLink(attempt.prompt ?? call.promptFile, "prompt"),
      fileLink(attempt.output ?? call.answerFile, "output"), fileLink(attempt.stderr, "errors")),
  ]));
  return fold(".call", summary, () => [
    call.state === "replayed"
      ? el("p.muted", null, `Replayed from the journal. When it was new: ${call.saved ?? "cost unknown"}.`)
      : call.why && el("p.muted", null, `Not replayed: ${call.why}.`),
    call.prompt && labelled("Prompt", fileLink(call.promptFile, "full text"), pre(call.prompt)),
    call.answer && labelled("Answer", fileLink(call.answerFile, "full text"), pre(readable(call.answer))),
    call.denied && labelled("Denied tools", null, pre(call.denied.join("\n"))),
    call.attempts && labelled("Attempts", null, attempts()),
  ], open);
}

function sectionView(section) {
  const title = section.title && el("h4", null, section.title);
  if (section.kind === "file") return el("p", null, fileLink(section.text, section.title || section.text));
  if (section.kind === "metric") {
    return el("p", null, `${section.title}: `, el("strong", null, metricText(section)));
  }
  if (section.kind === "table") {
    const left = section.rowCount - section.rows.length;
    return [title, table(section.columns, section.rows), left && muted(`${number(left)} more in items.json`)];
  }
  if (!section.html) return [title, pre(section.text)];
  const markdown = el("div.markdown");
  // Rendered when the report was written, with raw HTML and images switched off.
  markdown.innerHTML = section.html;
  return [title, markdown];
}

function metricText(section) {
  return `${section.value == null ? "not a number" : number(section.value)} ${section.text}`.trim();
}

function itemView(item) {
  const part = (title, ...body) => el("section", null, el("h3", null, title), body);
  const more = (shown, total) => total > shown.length && muted(`and ${number(total - shown.length)} more in items.json`);
  const links = (names) => el("ul.plain", null, names.slice(0, 50).map((name) => el("li", null, itemLink(name))));
  const children = run.items.filter((other) => other.parent === item.name).map((other) => other.name);
  const exit = (command) => (command.exit === 0 ? pill("passed", "exit 0")
    : pill("failed", command.exit == null ? "timed out" : `exit ${command.exit}`));
  return [
    el("p.pills", null, outcomePills(item), muted(item.carried && "from an earlier run",
      item.seconds && duration(item.seconds), item.spend, item.worker)),
    item.reason && prose(item.reason),
    commandBox(item.rerun),
    item.missing && part("Missing input", links(item.missing), more(item.missing, item.missingCount)),
    item.details && part("Failure", pre(item.details)),
    item.parent && part("Made from", links([item.parent])),
    item.value && part("Input", pre(readable(item.value))),
    item.calls && part("Agent calls", item.calls.map((call, at) => callView(call, at < 2)), more(item.calls, item.callCount)),
    item.commands && part("Commands", table(["Command", "Result", "Time", "Files"], item.commands.map((command) => [
      [command.verify && muted("verify "), el("code", null, command.line)],
      exit(command), duration(command.seconds), fileLink(command.file, "output")]))),
    item.edit && part("Edit",
      el("p.pills", null, pill(item.edit.state), muted((item.edit.files ?? []).join(", ")), fileLink(item.edit.file, "patch")),
      item.edit.diff && diffView(item.edit.diff)),
    item.sections && part("Added to the report", item.sections.map(sectionView)),
    item.results && part("Results", item.results.map((result) => pre(readable(result))), more(item.results, item.resultCount)),
    children.length && part("Led to", links(children), more(children.slice(0, 50), children.length)),
  ];
}
