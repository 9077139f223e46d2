// Put the page together.

// How each task is drawn. Topics are too many to tell apart by colour, so they have one.
const LAYOUTS = {
  topics: { sections: topicSections, onpick: pickTopic, hasOneColour: true },
  rankings: { sections: groupSections, tables: groupTables },
  ratings: { sections: groupSections, tables: groupTables, showsRatings: true },
  experts: { sections: expertSections },
};
const taskLayout = () => LAYOUTS[data.family] ?? { sections: historySections };
const main = document.querySelector("main");

function header() {
  const { n_read, n_bad, problem } = data.examples;
  const unplaced = n_read - n_bad - (data.n_placed ?? n_read);
  return el("header", {}, el("div.masthead", {}, el("h1", {}, userText(data.title)), !embedded && liveness),
    el("p", {}, `After ${countOf(data.n_seen, "record")}, `, !data.ready && (data.board ? "there are no groups yet: " : "the model is not ready: "), data.reason, "."),
    n_bad > 0 && note(`${count(n_bad)} of ${countOf(n_read, "example")} could not be read. The first: `, userText(problem)),
    unplaced > 0.05 * n_read && note(`${count(unplaced)} of ${countOf(n_read, "example")} had no ${data.noun}: the model knows none of their words${data.hidden.length ? `, or their ${data.noun} is hidden` : ""}.`));
}

function downloads() {
  const tables = Object.entries({ ...(data.board && scoreTables()), ...(data.components && taskLayout().tables?.()), ...data.tables });
  return tables.length > 0 && section("Tables", el("div.controls", {}, tables.map(([name, text]) => csvButton(name, text))),
    note("Made by streamspec. ", data.examples.n_read > 0 && "This page holds parts of the examples that it was given."));
}

let nDrawing = 0;

/** Fill an element with what `build` returns, and keep the reader's focus, scrolling and open lists. */
async function replaceContent(parent, build) {
  const focused = document.activeElement?.id, top = scrollY;
  const kept = [...parent.querySelectorAll(".scroller, .over-time, aside, details")]
    .map(({ id, scrollTop, scrollLeft, open }) => [id, { scrollTop, scrollLeft, open }]);
  const old = [...parent.querySelectorAll(".js-plotly-plot")];
  main.ariaBusy = true;
  setChildren(parent, build());
  old.forEach((node) => Plotly.purge(node));
  for (const [id, place] of kept) Object.assign(document.getElementById(id) ?? {}, place);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  scrollTo(0, top);
  if (data.components && taskLayout().onpick) markPicked();
  parent.querySelectorAll(".scroller").forEach(markOverflow);
  nDrawing++;
  await Promise.all(pendingCharts.splice(0).map((draw) => draw()));
  main.ariaBusy = --nDrawing > 0;
}

function render() {
  const nOpen = openIncidents().length;
  document.title = `${nOpen ? `(${nOpen}) ` : ""}${data.title} · streamspec`;
  return replaceContent(main, () => [
    header(), data.board && boardSection(), incidentSection(), data.components && taskLayout().sections(), downloads(),
  ]);
}

async function setData(json) {
  const isFirst = !data;
  data = json.packed ? JSON.parse(await unpack(json.packed)) : json;
  if (data.board) readItems();
  await render();
  if (isFirst && "topic" in state && isNarrow()) document.getElementById("detail")?.scrollIntoView(); // it is below the list
}

function change(choices) {
  remember(choices);
  render();
}

let drawnWidth = innerWidth, resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => {
    if (data && innerWidth !== drawnWidth) render();
    drawnWidth = innerWidth;
  }, 150);
});
addEventListener("hashchange", () => {
  readAddress();
  if (data) render();
});
readAddress();
const embedded = JSON.parse(document.getElementById("data").textContent);
embedded ? setData(embedded) : follow();
