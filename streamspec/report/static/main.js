// Put the page together, and on a server follow its snapshots.

// How each task is drawn. Topics are too many to tell apart by colour, so they have one.
const LAYOUTS = {
  topics: { sections: topicSections, onpick: pickTopic, hasOneColour: true },
  rankings: { sections: groupSections, tables: groupTables },
  ratings: { sections: groupSections, tables: groupTables, showsRatings: true },
  experts: { sections: expertSections },
};
const taskLayout = () => LAYOUTS[data.family] ?? { sections: historySections };
const POLL_MILLISECONDS = 1000, HIDDEN_SLOWDOWN = 10;
const main = document.querySelector("main"), liveness = el("p.note.live", { role: "status" });

function header() {
  const { n_read, n_bad, problem } = data.examples;
  const unplaced = n_read - n_bad - (data.n_placed ?? n_read);
  return el("header", {}, el("h1", {}, userText(data.title)), liveness,
    el("p", {}, `After ${countOf(data.n_seen, "record")}, `, !data.ready && (data.board ? "there are no groups yet: " : "the model is not ready: "), data.reason, "."),
    n_bad > 0 && note(`${count(n_bad)} of ${countOf(n_read, "example")} could not be read. The first: `, userText(problem)),
    unplaced > 0.05 * n_read && note(`${count(unplaced)} of ${countOf(n_read, "example")} had no word that the model knows.`));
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
  if (data.components) markPicked();
  nDrawing++;
  await Promise.all(pendingCharts.splice(0).map((draw) => draw()));
  main.ariaBusy = --nDrawing > 0;
}

function render() {
  const nOpen = openIncidents().length;
  document.title = `${nOpen ? `(${nOpen}) ` : ""}${data.title} · streamspec`;
  if (data.components) state.topic = pickedId(); // so that it stays when another outgrows it
  return replaceContent(main, () => [
    header(), data.board && boardSection(), incidentSection(), data.components && taskLayout().sections(), downloads(),
  ]);
}

async function setData(json) {
  data = json.packed ? JSON.parse(await unpack(json.packed)) : json;
  if (data.board) readItems();
  await render();
}

function change(choices) {
  Object.assign(state, choices);
  render();
}

/** Poll the server, and draw each new snapshot unless the reader is selecting or dragging. */
async function follow() {
  let version, nSkipped = 0;
  main.replaceChildren(liveness);
  for (;; await new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS))) {
    if (document.hidden && data && ++nSkipped % HIDDEN_SLOWDOWN) continue; // the tab's title counts incidents
    const reply = await fetch("report.json", { cache: "no-cache" }).catch(() => null);
    const tag = reply?.headers.get("ETag");
    const fresh = reply?.status === 200 && tag !== version && await reply.json().catch(() => null);
    const isCopying = data && document.activeElement !== searchBox && String(getSelection()), isDragging = main.matches(":active");
    let status = isCopying ? "Paused while text is selected" : "Live";
    if (!tag) status = reply?.ok ? "Waiting for the first snapshot" : "The server does not answer";
    if (liveness.textContent !== status) liveness.textContent = status;
    if (fresh && !isCopying && !isDragging) {
      version = tag;
      await setData(fresh);
    }
  }
}

let drawnWidth = innerWidth, resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => {
    if (data && innerWidth !== drawnWidth) render();
    drawnWidth = innerWidth;
  }, 150);
});
const embedded = JSON.parse(document.getElementById("data").textContent);
embedded ? setData(embedded) : follow();
