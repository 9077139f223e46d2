// Put the page together, and on a server follow its snapshots.

// How each task is drawn. Topics are too many to tell apart by colour, so they have one.
const LAYOUTS = {
  topics: { sections: topicSections, onpick: pickTopic, hasOneColour: true },
  rankings: { sections: groupSections },
  ratings: { sections: groupSections, showsRatings: true },
  experts: { sections: expertSections },
};
const taskLayout = () => LAYOUTS[data.family] ?? { sections: historySections };
const POLL_MILLISECONDS = 1000, HIDDEN_SLOWDOWN = 10;
const main = document.querySelector("main"), liveness = el("p.note.live", { role: "status" });

function header() {
  const { n_read, n_bad, problem } = data.examples;
  const unplaced = n_read - n_bad - (data.n_placed ?? n_read);
  return el("header", {}, el("h1", {}, userText(data.title)), liveness,
    el("p", {}, `After ${countOf(data.n_seen, "record")}, `, !data.components && "the model is not ready: ", data.reason, "."),
    n_bad > 0 && note(`${count(n_bad)} of ${countOf(n_read, "example")} could not be read. The first: `, userText(problem)),
    unplaced > 0.05 * n_read && note(`${count(unplaced)} of ${countOf(n_read, "example")} had no word that the model knows.`));
}

function downloads() {
  const button = ([name, text]) => el("button.file", { id: `csv-${name}`, onclick: () => download(`${name}.csv`, text) }, `${name}.csv`);
  return section("Tables", el("div.controls", {}, Object.entries(data.tables).map(button)),
    note("Made by streamspec. ", data.examples.n_read > 0 && "This page holds parts of the examples that it was given."));
}

/** Replace an element's content, and keep the reader's focus, scrolling and open lists. */
async function replaceContent(parent, children) {
  const focused = document.activeElement?.id, top = scrollY;
  const kept = [...parent.querySelectorAll(".scroller, aside, details")]
    .map(({ id, scrollTop, scrollLeft, open }) => [id, { scrollTop, scrollLeft, open }]);
  const old = [...parent.querySelectorAll(".js-plotly-plot")];
  main.ariaBusy = true;
  parent.replaceChildren(...[children].flat(Infinity).filter(Boolean));
  old.forEach((node) => Plotly.purge(node));
  for (const [id, place] of kept) Object.assign(document.getElementById(id) ?? {}, place);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  scrollTo(0, top);
  if (data.components) markPicked();
  await Promise.all(pendingCharts.splice(0).map((draw) => draw()));
  main.ariaBusy = false;
}

function render() {
  const nOpen = openIncidents().length;
  document.title = `${nOpen ? `(${nOpen}) ` : ""}${data.title} · streamspec`;
  if (data.components) state.topic = pickedId(); // so that it stays when another outgrows it
  return replaceContent(main, [header(), incidentSection(), data.components && [taskLayout().sections(), downloads()]]);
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
    const isCopying = data && String(getSelection()), isDragging = main.matches(":active");
    let status = isCopying ? "Paused while text is selected" : "Live";
    if (!tag) status = reply?.ok ? "Waiting for the first snapshot" : "The server does not answer";
    if (liveness.textContent !== status) liveness.textContent = status;
    if (fresh && !isCopying && !isDragging) {
      [data, version] = [fresh, tag];
      await render();
    }
  }
}

async function loadLibrary() {
  const packed = atob(document.getElementById("library").textContent);
  const bytes = new Uint8Array(packed.length).map((_, i) => packed.charCodeAt(i));
  const source = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  document.head.append(el("script", {}, await new Response(source).text()));
}

await loadLibrary();
let drawnWidth = innerWidth, resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => {
    if (data && innerWidth !== drawnWidth) render();
    drawnWidth = innerWidth;
  }, 150);
});
data = JSON.parse(document.getElementById("data").textContent);
data ? render() : follow();
