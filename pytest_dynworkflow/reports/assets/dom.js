"use strict";
// Text from agents only ever becomes a text node.

const run = JSON.parse(document.getElementById("data").textContent);
const PAGE_SIZE = 60;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(3)) if (child) node.append(child);
  return node;
}

/** `el("p.note", {id: "a"}, "text")`. Children that are false, null, 0 or "" are left out. */
function el(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  return fill(node, attributes, children);
}

const number = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 10 });
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const tone = (name) => "is-" + name.replaceAll(" ", "-");
const pill = (name, text) => el(`span.pill.${tone(name)}`, null, text ?? name);
const muted = (...parts) => el("span.muted", null, parts.filter(Boolean).join(" · "));
const card = (title, ...children) => el("section.card", null, el("h2", null, title), children);
const pre = (...children) => el("pre", { tabindex: 0 }, children);

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${+seconds.toFixed(1)} s`;
  const whole = Math.round(seconds), minutes = Math.floor(whole / 60);
  if (minutes < 60) return `${minutes} min ${whole % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Plain text, in which `name` and fenced blocks are set as code. */
function prose(text) {
  return text.split(/^ *```.*$\n?/m).map((part, index) =>
    index % 2 ? pre(part.trimEnd()) : part.trim() && el("p.prose", null, spans(part.trim())));
}

function spans(text) {
  return text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? el("code", null, part) : part));
}

function fileLink(path, text) {
  return path && el("a", { href: "./" + path.split("/").map(encodeURIComponent).join("/") }, text);
}

function commandBox(command) {
  const text = el("code", null, command);
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(command);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected";
    }
    setTimeout(() => (target.textContent = "Copy"), 1500);
  };
  return el("div.command", null, text, el("button", { onclick: copy }, "Copy"));
}

/** A disclosure whose body is built when it is first opened. */
function fold(selector, summary, body, open = false) {
  const node = el(`details${selector}`, { open }, el("summary", null, summary));
  const build = () => node.children.length === 1 && node.append(el("div.body", null, body()));
  if (open) build();
  else node.addEventListener("toggle", build);
  return node;
}

function table(columns, rows) {
  const head = el("tr", null, columns.map((name) => el("th", { scope: "col" }, name)));
  const body = rows.map((row) => el("tr", null, row.map((cell) => el("td", null, cell))));
  return el("div.scroll", { tabindex: 0 },
    el("table", null, el("thead", null, head), el("tbody", null, body)));
}

/** Draws a page of entries at a time, which keeps any number of them quick. */
function paged(entries, draw) {
  const rows = el("div.rows");
  const more = el("button.more", {
    onclick() {
      const shown = rows.children.length;
      extend(PAGE_SIZE * 4);
      rows.children[shown].querySelector("summary, a")?.focus();
    },
  });
  function extend(count) {
    const shown = rows.children.length;
    rows.append(...entries.slice(shown, shown + count).map((entry, at) => draw(entry, shown + at)));
    const left = entries.length - rows.children.length;
    more.textContent = `Show more (${number(left)} left)`;
    more.hidden = !left;
  }
  extend(PAGE_SIZE);
  return el("div", null, rows, more);
}

/** A list with a search box and a menu per facet. `facets` maps a label to a field's name. */
function browser({ noun, entries, total, facets, words, draw }) {
  const texts = new Map();
  const textOf = (entry) =>
    texts.get(entry) ?? texts.set(entry, words(entry).join("\n").toLowerCase()).get(entry);
  const search = el("input", { type: "search", oninput: update, placeholder: `Search ${noun}s`, "aria-label": `Search ${noun}s` });
  const menus = Object.entries(facets).map(([label, field]) => {
    const counts = new Map();
    for (const entry of entries) counts.set(entry[field], (counts.get(entry[field]) ?? 0) + 1);
    return el("select", { "aria-label": label, name: field, onchange: update },
      el("option", { value: "" }, `Any ${label.toLowerCase()}`),
      [...counts].map(([value, count]) => el("option", { value }, `${value} (${number(count)})`)));
  });
  const count = el("span.muted.count", { role: "status" });
  const list = el("div");
  function update() {
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = entries.filter((entry) =>
      menus.every((menu) => !menu.value || entry[menu.name] === menu.value) &&
      terms.every((term) => textOf(entry).includes(term)));
    count.textContent = (found.length < total ? `${number(found.length)} of ` : "") + counted(total, noun);
    list.replaceChildren(found.length ? paged(found, draw) : el("p.empty", null, `No ${noun} matches.`));
  }
  update();
  const cut = entries.length < total && el("p.muted", null,
    `This page holds ${number(entries.length)} of them. The run folder's JSON files hold all.`);
  return el("div", null, el("div.filters", null, search, menus, count), cut, list);
}
