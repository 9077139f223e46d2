// Elements and controls. Text only ever enters the page as a text node.

let data; // what content.py made
const state = Object.create(null); // the reader's choices, which outlast a new snapshot and go in the address

/** Create an element. Its name is a tag, and then any classes: "p.note". */
function el(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node[key] = value;
    else if (value != null) node.setAttribute(key, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** Give a parent these children. One that it has already stays attached, and so keeps its caret. */
function setChildren(parent, ...children) {
  const nodes = children.flat(Infinity).filter(Boolean);
  for (const old of [...parent.childNodes]) if (!nodes.includes(old)) old.remove();
  nodes.forEach((node, i) => parent.childNodes[i] === node || parent.insertBefore(node, parent.childNodes[i] ?? null));
  return parent;
}

/** Undo formatting.py's `pack`. */
function unpack(text) {
  const packed = atob(text), bytes = new Uint8Array(packed.length).map((_, i) => packed.charCodeAt(i));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const count = (n) => Math.round(n).toLocaleString("en");
const countOf = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(share < 0.001 && share > 0 ? 2 : 1)}%`;
const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const truncate = (text, n) => ([...text].length > n ? [...text].slice(0, n - 1).join("") + "…" : text);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

function formatNumber(x, digits = 3, isPadded = false) {
  const notation = x && (Math.abs(x) >= 1e9 || Math.abs(x) < 1e-4) ? "scientific" : "standard";
  const shown = { minimumSignificantDigits: isPadded ? digits : 1, maximumSignificantDigits: digits };
  return x.toLocaleString("en", { ...shown, notation }).replace("-", "−");
}

const component = (id) => [...data.components, ...data.retired].find((each) => each.id === id);
const heaviest = () => [...data.components].sort((a, b) => b.weight - a.weight);
const nameOf = (id) => `${capitalise(data.noun)} ${id}`;
const userText = (text) => el("bdi", {}, text); // the user's text, which may run right to left
const note = (...text) => el("p.note", {}, text);
const section = (title, ...children) => el("section", {}, el("h2", {}, title), children);
const notice = (...text) => el("p.notice", { role: "status" }, text); // of a choice that cannot be kept

/** A region that scrolls, and shows on which side there is more. A phone draws no scroll bars. */
function scroller(id, label, child) {
  const region = el("div.scroller", { id, tabindex: 0, role: "region", "aria-label": label, onscroll: () => markOverflow(region) }, child);
  return el("div.scrolling", {}, el("p.note.hint", { "aria-hidden": true }, "Scroll sideways for more columns →"), el("div.edges", {}, region));
}

function markOverflow(region) {
  const { scrollLeft, scrollTop, scrollWidth, scrollHeight, clientWidth, clientHeight } = region;
  const { classList } = region.closest(".scrolling");
  classList.toggle("wide", scrollWidth > clientWidth + 1);
  classList.toggle("more-right", scrollWidth > scrollLeft + clientWidth + 1);
  classList.toggle("more-below", scrollHeight > scrollTop + clientHeight + 1);
}

// A region has no size while it is folded away.
addEventListener("toggle", ({ target }) => target.querySelectorAll(".scroller").forEach(markOverflow), true);

const formatExpected = (n) => (n < 0.1 ? "under 0.1" : n < 10 ? n.toFixed(1) : count(n));

function chip(id) {
  return el("span.chip", { style: `background: ${colourOf(id)}` }, String(id));
}

const expandedQuotations = new Set(); // by the ids of their buttons

/** Quote a document, with a set of lower-case words in bold. A long one can be expanded. */
function quotation(id, { text, paragraphs, name, date }, words, remark) {
  const paragraph = (each) => el("p", { dir: "auto" },
    each.split(/([\p{L}\p{M}\p{N}_]+)/u).map((part) => (words.has(part.toLowerCase()) ? el("b", {}, part) : part)));
  const body = el("div"), button = paragraphs && el("button.link.expand", { id, onclick: toggle });
  function fill() {
    const isExpanded = expandedQuotations.has(id);
    setChildren(body, (isExpanded ? paragraphs : [text]).map(paragraph));
    if (button) Object.assign(button, { ariaExpanded: isExpanded, textContent: isExpanded ? "Show less" : "Show more" });
  }
  function toggle() {
    if (!expandedQuotations.delete(id)) expandedQuotations.add(id);
    fill();
    if (!expandedQuotations.has(id)) button.scrollIntoView({ block: "nearest" });
  }
  fill();
  return el("blockquote", {}, body,
    el("footer", {}, el("span", {}, userText(name), date && ` · ${date.slice(0, 10)}`, remark), button));
}

function table(header, rows) {
  const head = el("tr", {}, header.map((cell) => el("th", { scope: "col" }, cell)));
  const body = rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell))));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, body));
}

/** Move between the buttons that head a table's rows, with the arrow keys. */
function stepThroughTable(event) {
  const row = event.target.closest("tr"), next = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("button")?.focus();
}

/** The reader's choice for as long as it is among the values, and otherwise the first of them. */
const currentChoice = (key, values) => (values.includes(state[key]) ? state[key] : values[0]);

/** Radio buttons for `state[key]`, from pairs of a value and its label. */
function radioGroup(key, label, options) {
  const current = currentChoice(key, options.map(([value]) => value));
  const button = ([value, text]) =>
    el("label", {}, el("input", {
      type: "radio", name: key, id: `${key}-${value}`, checked: value === current ? "" : null,
      onchange: () => change({ [key]: value }),
    }), el("span", {}, text));
  return options.length > 1 &&
    el("div.choice", { role: "radiogroup", "aria-label": label }, options.map(button));
}

function download(name, text) {
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A button that saves a table, which is its text or a function that makes it. */
function csvButton(name, csv) {
  const onclick = () => download(`${name}.csv`, typeof csv === "string" ? csv : csv());
  return el("button.file", { id: `csv-${name}`, onclick }, `${name}.csv`);
}

/** A value to the digits that its error leaves meaningful. */
function estimateWithError(value, error) {
  const digits = error && value ? Math.floor(Math.log10(Math.abs(value))) - Math.floor(Math.log10(error)) + 2 : 3;
  const text = formatNumber(value, Math.min(Math.max(digits, 1), 7), Boolean(value && error));
  return el("span.estimate", {}, text, el("small", {}, ` ± ${formatNumber(error, 2)}`));
}
