// The timeline of calls, spend per step, and metrics per round.

const STEP_COLOURS = 6;
const LANES_PER_WORKER = 16;

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function stepColour(name) {
  return `var(--step-${run.steps.findIndex((step) => step.name === name) % STEP_COLOURS})`;
}

/** Round values that span `low` to `high`. */
function ticks(low, high, wanted) {
  const rough = (high - low || Math.abs(high) || 1) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step), last = Math.max(Math.ceil(high / step), first + 1);
  return Array.from({ length: last - first + 1 }, (_, at) => +((first + at) * step).toPrecision(12));
}

/** Calls that overlap on one worker get a lane each. */
function lanesOf(attempts) {
  const lanes = [];
  for (const attempt of attempts.sort((a, b) => a.at - b.at)) {
    const free = lanes.find((lane) => lane.at(-1).end <= attempt.at + 0.002);
    if (free || lanes.length === LANES_PER_WORKER) (free ?? lanes[0]).push(attempt);
    else lanes.push([attempt]);
  }
  return lanes;
}

function laneView(lane, span) {
  const bars = [];
  for (const attempt of lane) {
    // Neighbours too thin to tell apart are drawn as one.
    const last = bars.at(-1);
    const alike = last && last.item.step === attempt.item.step && !last.failure === !attempt.failure;
    if (alike && attempt.end - last.at < span / 250) Object.assign(last, { end: attempt.end, others: last.others + 1 });
    else bars.push({ ...attempt, others: 0 });
  }
  return el("div.lane", null, bars.map((bar) => el("a", {
    href: itemAddress(bar.item.name),
    tabindex: -1,
    title: [bar.item.name, bar.others && `and ${bar.others} more`, duration(bar.end - bar.at), bar.failure].filter(Boolean).join("\n"),
    style: `left:${(100 * bar.at) / span}%;width:${(100 * (bar.end - bar.at)) / span}%;` +
      `background:${bar.failure ? "var(--red)" : stepColour(bar.item.step)}`,
  })));
}

function timeline() {
  const workers = new Map(), steps = new Set();
  let span = 0.001, failures = false;
  for (const item of run.items.filter((item) => !item.carried)) {
    for (const attempt of (item.calls ?? []).flatMap((call) => call.attempts ?? [])) {
      const worker = item.worker ?? "main", at = Math.max(0, attempt.at ?? 0), end = at + (attempt.seconds ?? 0);
      if (!workers.has(worker)) workers.set(worker, []);
      workers.get(worker).push({ item, at, end, failure: attempt.failure });
      steps.add(item.step);
      span = Math.max(span, end);
      failures ||= Boolean(attempt.failure);
    }
  }
  if (!workers.size) return el("p.muted", null, "No agent was called in this run.");
  const key = (colour, text) => el("span", null, el("i.dot", { style: `color:${colour}` }), text);
  const unit = span > 180 ? 60 : 1;
  const marks = ticks(0, span / unit, 5).filter((mark) => mark * unit < span * 0.95);
  return [
    el("p.legend", null, run.steps.filter((step) => steps.has(step.name)).map((step) => key(stepColour(step.name), step.name)),
      failures && key("var(--red)", "failed attempt")),
    el("div.timeline", null,
      [...workers].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true })).map(([worker, attempts]) => [
        el("span.name.muted", null, worker), el("div", null, lanesOf(attempts).map((lane) => laneView(lane, span)))]),
      el("span"),
      el("div.axis", null, marks.map((mark) =>
        el("span", { style: `left:${(100 * mark * unit) / span}%` }, `${mark} ${unit === 60 ? "min" : "s"}`)))),
  ];
}

function spendPerStep() {
  const steps = run.steps.filter((step) => step.calls || step.replayed);
  const measure = steps.some((step) => step.spent.cost) ? "cost" : "tokens";
  const most = Math.max(...steps.map((step) => step.spent[measure] ?? 0));
  const share = (step) => most && el("div.bar", { "aria-hidden": "true" }, el("span", {
    style: `width:${(100 * (step.spent[measure] ?? 0)) / most}%;background:${stepColour(step.name)}`,
  }));
  return [
    steps.length && table(["Step", "Calls", "Replayed", "Spent", ""], steps.map((step) =>
      [step.name, number(step.calls), number(step.replayed), step.spend, share(step)])),
    el("p.muted", null, run.totals.spending),
  ];
}

function metricChart(points) {
  const width = Math.min(990, Math.max(300, innerWidth - 70)), height = 240, left = 64, right = 20, top = 12, bottom = 40;
  const values = points.map((point) => point.section.value), rounds = points.map((point) => point.item.round);
  const marks = ticks(Math.min(...values), Math.max(...values), 4);
  const first = rounds[0], last = rounds.at(-1);
  const x = (round) => left + 12 + ((round - first) / (last - first || 1)) * (width - left - right - 12);
  const y = (value) => top + ((marks.at(-1) - value) / (marks.at(-1) - marks[0])) * (height - top - bottom);
  const kept = points.filter((point) => point.item.outcome === "passed");
  const every = Math.ceil(points.length / 10);
  return [
    el("p.legend", null, el("span.is-passed", null, el("i.dot"), muted("passed")),
      kept.length < points.length && el("span", null, el("i.dot.hollow"), muted("not kept"))),
    svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, width, role: "group", "aria-label": "Value per round" },
      marks.map((mark) => [
        svg("line", { x1: left, x2: width - right, y1: y(mark), y2: y(mark) }),
        svg("text", { x: left - 8, y: y(mark) + 4, "text-anchor": "end" }, number(mark))]),
      rounds.filter((_, at) => at % every === 0).map((round) =>
        svg("text", { x: x(round), y: height - 22, "text-anchor": "middle" }, `${round}`)),
      svg("text", { x: (left + width) / 2, y: height - 4, "text-anchor": "middle" }, "round"),
      svg("polyline", { points: kept.map((point) => `${x(point.item.round)},${y(point.section.value)}`).join(" ") }),
      points.map(({ item, section }) => svg("a", { href: itemAddress(item.name) },
        svg("title", null, `${item.name}: ${metricText(section)}, ${item.outcome}`),
        svg("circle", { cx: x(item.round), cy: y(section.value), r: 5, class: item.outcome === "passed" ? "kept" : "" })))),
  ];
}

function metricCards() {
  const series = new Map();
  for (const item of run.items) {
    for (const section of (item.sections ?? []).filter(({ kind }) => kind === "metric")) {
      if (!series.has(section.title)) series.set(section.title, []);
      series.get(section.title).push({ item, section });
    }
  }
  return [...series].slice(0, 50).map(([title, points]) => {
    points.sort((a, b) => (a.item.round ?? -1) - (b.item.round ?? -1));
    const rounds = points.filter(({ item, section }) => item.round != null && section.value != null);
    const row = ({ item, section }) => el("a.row", { href: itemAddress(item.name) },
      el("span.pills", null, outcomePills(item)), el("span.name.what", null, item.name), el("strong", null, metricText(section)));
    const unit = points[0].section.text;
    return card(unit ? `${title} (${unit})` : title, rounds.length > 1 && metricChart(rounds), paged(points, row));
  });
}
