// The page: verdict, coverage, what needs attention, then a tab per view.

const BAR_ORDER = ["passed", "rejected", "partial", "failed", "not run", "running", "pending", "skipped", "deselected"];
const verdictTone = run.verdict === "passed" && !run.complete ? "partial" : run.verdict;

function header() {
  const [verdict, coverage] = run.headline.split(": ");
  const started = new Date(run.started * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  return el("header", null,
    el("p.brand", null, "pytest-dynworkflow"),
    el("h1", null, run.workflow),
    el("p.pills.verdict", null, pill(verdictTone, capital(verdict)), run.noModel.length && pill("partial", "no model"),
      el("strong", null, coverage), muted(started, run.elapsed)),
    el("p.muted", null, run.agents.join(" · ")));
}

function tiles() {
  const { totals } = run, count = (...names) => names.reduce((sum, name) => sum + (totals.outcomes[name] ?? 0), 0);
  const tile = (label, value, note, colour) => el(`div.tile${colour ? "." + tone(colour) : ""}`, null,
    el("dt", null, label), el("dd", null, el("strong", null, value), note && muted(note)));
  const notRun = count("not run", "pending", "running");
  const [amount, remark] = totals.cost.replace("cost ", "").split(/ \(|\)/);
  return el("dl.tiles", null,
    tile("Checked", number(totals.checked), `of ${counted(totals.total, "item")}`),
    tile("Rejected", number(count("rejected"))),
    tile("Failed", number(count("failed")), null, count("failed") && "failed"),
    tile("Not run", number(notRun), null, notRun && "not run"),
    tile("Replayed", number(totals.replayed), totals.saved.cost ? `saved ${run.saved}` : `of ${counted(totals.calls + totals.replayed, "call")}`),
    totals.calls ? tile("Cost", amount, [remark, run.tokens].filter(Boolean).join(", ")) : tile("Cost", "none", "no agent was called"));
}

function coverage() {
  return el("section.card.steps", { "aria-label": "Coverage per step" }, run.steps.map((step) => el("div.step", null,
    el("span.name", { title: step.doc }, step.name),
    el("div.bar", { "aria-hidden": "true" }, BAR_ORDER.filter((name) => step.outcomes[name]).map((name) =>
      el(`span.${tone(name)}`, { style: `flex:${step.outcomes[name]}`, title: `${step.outcomes[name]} ${name}` }))),
    el("span.muted", null, step.coverage))));
}

function noteView(note) {
  if (!note.total) return el("p.note", null, note.text);
  const left = note.total - note.entries.length;
  return fold(".note", note.text, () => el("ul.plain", null,
    note.entries.map((entry) => el("li", null, itemLink(entry))), left && el("li.muted", null, `and ${number(left)} more`)));
}

function attention() {
  const warnings = run.notes.filter((note) => note.warning);
  if (!run.failures.length && !warnings.length && !run.resume) return null;
  const failure = ({ title, total, items }) => fold(".note.failure", title, () => el("ul.plain", null,
    items.map((name) => el("li", null, itemLink(name), " ", muted(itemsByName.get(name)?.reason))),
    total > items.length && el("li", null, el("a", { href: "#items" }, `and ${number(total - items.length)} more`))), true);
  return el(`section.card.attention.${tone(run.failures.length ? "failed" : "partial")}`, { "aria-label": "Needs attention" },
    run.failures.map(failure), warnings.slice(0, 20).map(noteView), run.resume && commandBox(run.resume));
}

function resultsView() {
  const prosaic = (item) => (item.sections ?? []).filter((section) => section.kind !== "metric");
  const authors = run.items.filter((item) => prosaic(item).length);
  const order = run.steps.map((step) => step.name);
  authors.sort((a, b) => order.indexOf(b.step) - order.indexOf(a.step));
  const draw = (item) => el("article", null,
    el("p.pills", null, outcomePills(item), itemLink(item.name)), prosaic(item).map(sectionView));
  return [metricCards(), authors.length && paged(authors, draw)];
}

function runView() {
  const files = ["report.md", "run.json", "items.json", "events.jsonl", "report.sarif"];
  return [
    run.notes.length && card("Notes", run.notes.map(noteView)),
    card("Run", el("dl.facts", null, run.facts.map(([name, value]) => [el("dt", null, name), el("dd.name", null, value)]))),
    card("Files beside this page", el("p.links", null, files.map((file) => fileLink(file, file)))),
  ];
}

const edited = run.items.filter((item) => item.edit);
const views = [
  run.findingsLine && { id: "findings", title: "Findings", count: run.findings.filter(({ fate }) => fate === "new").length, draw: findingsView },
  run.items.some((item) => item.sections) && { id: "results", title: "Results", draw: resultsView },
  edited.length && { id: "edits", title: "Edits", count: edited.length, draw: () => paged(edited, itemRow) },
  { id: "items", title: "Items", count: run.totals.total, draw: itemsView },
  { id: "timeline", title: "Time and cost", draw: () => [card("Calls per worker", timeline()), card("Spend per step", spendPerStep())] },
  { id: "run", title: "Run", draw: runView },
].filter(Boolean);

const stage = el("div");
const panel = el("dialog", { "aria-labelledby": "panel-title" });
let current;

function showView(view) {
  current = view;
  view.node ??= el("div.view", null, view.draw());
  for (const other of views) other.tab.setAttribute("aria-current", other === view ? "page" : "false");
  if (stage.firstChild !== view.node) stage.replaceChildren(view.node);
}

function route() {
  const address = location.hash.slice(1);
  const item = run.items[/^item-(\d+)$/.exec(address)?.[1]];
  showView(views.find((view) => view.id === address) ?? (item && current ? current : views[0]));
  if (!item) return panel.close();
  const close = el("button", { onclick: () => panel.close(), autofocus: true }, "Close");
  panel.replaceChildren(el("div.top", null, el("h2.name", { id: "panel-title" }, item.name), close), el("div.body", null, itemView(item)));
  if (panel.open) close.focus();
  else panel.showModal();
  panel.scrollTop = 0;
}

panel.addEventListener("click", (event) => event.target === panel && panel.close());
panel.addEventListener("close", () => {
  if (!panel.open && location.hash.startsWith("#item-")) location.replace(`#${current.id}`);
});
addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const search = stage.querySelector("input");
  if (event.key !== "/" || !search || panel.open || event.target === search) return;
  event.preventDefault();
  search.focus();
});

for (const view of views) {
  view.tab = el("a", { href: `#${view.id}` }, view.title, view.count != null && muted(number(view.count)));
}
document.getElementById("app").replaceChildren(
  el("main", null, header(), tiles(), coverage(), attention(), el("nav", { "aria-label": "Views" }, views.map((view) => view.tab)), stage),
  panel);
route();
