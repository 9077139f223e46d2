// Topics: the list, the one that is picked, the map and the network.

const MAX_SHORT_LIST = 12;
let firstShown; // the id that the page opened on, which stays when another outgrows it
let pickedFrom; // the id of the element in which the reader chose
const labelsSeen = new Map(); // of every topic that has been shown, since it may leave the model

/** The chosen id. It stays the same even if the model no longer has it. */
const pickedId = () => state.topic ?? (firstShown ??= heaviest()[0].id);

function topicSections() {
  const detail = el("aside", { id: "detail", "aria-label": `The chosen ${data.noun}` }, topicDetail());
  return [
    el("div.split", {}, section(`The ${data.noun}s, and their shares over time`, hiddenNote(), shortcuts(), timeline(pickTopic)), detail,
      data.breakdown && breakdownSection(), data.map && treeSection()),
    data.map && mapSection(),
    data.network && networkSection(),
    eventSection(pickTopic),
  ];
}

function hiddenNote() {
  const hiddenWeight = 1 - sum(data.components.map(({ weight }) => weight));
  return data.hidden.length > 0 && hiddenWeight > 1e-5 && note(`Hidden ${data.noun}s have ${percent(hiddenWeight)} of the stream, and are left out.`);
}

/** Buttons that lead past a long list. Links would overwrite the choices in the address. */
function shortcuts() {
  const button = (target, ...text) => el("button.link", { id: `to-${target}`, onclick() {
    const heading = document.getElementById(target).closest("section").firstChild;
    heading.tabIndex = -1;
    heading.focus({ preventScroll: true });
    heading.scrollIntoView();
  } }, "↓ ", text);
  return data.components.length > MAX_SHORT_LIST && el("nav.controls", { "aria-label": "Below the list" },
    data.breakdown?.groups.length > 0 && button("breakdown", "By ", userText(truncate(data.breakdown.column, 20))),
    button("tree", `Related ${data.noun}s`));
}

function pickTopic(id, from = document.activeElement.id) {
  remember({ topic: id });
  pickedFrom = from;
  const detail = document.getElementById("detail");
  replaceContent(detail, topicDetail);
  detail.scrollTop = 0;
  const { top } = detail.getBoundingClientRect();
  if (top < -20 || top > innerHeight - 200) detail.scrollIntoView();
}

function markPicked() {
  for (const node of document.querySelectorAll("button[data-id]")) {
    node.setAttribute(node.matches("[role=treeitem]") ? "aria-selected" : "aria-pressed", +node.dataset.id === pickedId());
  }
}

function goBackToList() {
  const origin = document.getElementById(pickedFrom) ?? document.getElementById(`row-${pickedId()}`) ?? document.querySelector(".row");
  origin.focus({ preventScroll: true });
  origin.scrollIntoView({ block: "center" });
}

function topicDetail() {
  const id = pickedId(), topic = component(id), isCurrent = topic && !topic.retired;
  if (topic) labelsSeen.set(id, topic.label);
  const rowIn = (view) => view?.rows.find((row) => row.id === id);
  const view = [currentView(), ...data.views].find(rowIn), peak = view && describePeak(view, rowIn(view));
  return [
    el("button.link.back", { onclick: goBackToList }, "↑ Back to the list"),
    el("h2", {}, chip(id), userText(labelsSeen.get(id) ?? nameOf(id))),
    isCurrent ? note(`Weight ${percent(topic.weight)}`, joinOf(id) && ` · joins ${data.noun}s ${joinOf(id).join(", ")}`) : departureNotice(id),
    peak && el("p.note", { id: "peak" }, `Its share peaked at ${peak.share} around ${peak.when}.`),
    isCurrent && [wordBars(topic), data.breakdown && groupBars(id)],
    topic?.documents?.length > 0 && [el("h3", {}, "Typical documents"), topic.documents.map((each, i) => excerpt(each, i, topic))],
    topic?.documents?.length === 0 && data.n_placed > 0 && note("No example's text is mainly about this."),
    view && [el("h3", {}, "Its share"), shareChart(view, rowIn(view))],
  ];
}

const joinOf = (id) => data.joins.find((members) => members.includes(id)); // which is shown under its first id

/** Say what became of an id that is not among today's topics. */
function departureNotice(id) {
  const subject = `This ${data.noun}`, [shownAs] = joinOf(id) ?? [id];
  const link = (heir) => (component(heir)
    ? el("button.link", { id: "heir", onclick: () => pickTopic(heir) }, `${data.noun} ${heir}, `, userText(component(heir).label))
    : `${data.noun} ${heir}`);
  if (data.hidden.includes(id)) return notice(`${subject} is hidden.`);
  if (shownAs !== id) return notice(`${subject} is now shown as part of `, link(shownAs), ".");
  const event = data.events.findLast((each) => each.id === id && ["retired", "joined"].includes(each.kind));
  if (event) return notice(`${subject} was retired at ${eventTime(event)}.`, event.kind === "joined" && [" It went into ", link(event.related), "."]);
  return notice(`${subject} is ${labelsSeen.has(id) ? "no longer" : "not"} in the model.`);
}

/** List items for rows of a name, its share in the topic, its share overall, and any count. */
function shareBars(rows, whole) {
  const most = largest(rows.flatMap(([, here, overall]) => [here, overall]));
  const bar = (name, share) => el(`span.${name}`, { style: `width: ${(100 * share) / most}%` });
  return rows.map(([name, here, overall, number]) => el("li",
    { title: `${name}: ${percent(here)} here, and ${percent(overall)} of ${whole}` },
    userText(name), el("span.bars", {}, bar("here", here), bar("overall", overall)),
    el("span.weight", {}, number, percent(here))));
}

function wordBars(topic) {
  const list = el("ol.words"), value = el("output", { for: "relevance" });
  const steps = topic.orders.length - 1, step = () => Math.min(state.relevance ?? data.relevance, steps);
  function fill() {
    value.textContent = `Relevance ${(step() / steps).toFixed(1)}`;
    list.replaceChildren(...shareBars(topic.orders[step()].map((i) => topic.words[i]), "the whole stream"));
  }
  fill();
  const slider = el("input", {
    id: "relevance", type: "range", min: 0, max: steps, value: step(),
    "aria-label": "Relevance, from distinctive to frequent words",
    oninput: () => { remember({ relevance: +slider.value }); fill(); },
  });
  return [
    el("div.slider", {}, "Distinctive", slider, "Frequent"), list,
    el("p.key", {}, value, el("span", {}, el("span.here"), `in this ${data.noun}`),
      el("span", {}, el("span.overall"), "in the stream")),
  ];
}

function excerpt(typical, place, topic) {
  const topWords = new Set(topic.orders[data.relevance].map((i) => topic.words[i][0].toLowerCase()));
  return quotation(`typical-${topic.id}-${place}`, typical, topWords, ` · ${Math.round(100 * typical.share)}% this ${data.noun}`);
}

function firstWords(id, n) {
  const { label, terms } = component(id);
  return truncate(terms.slice(0, n).join(label.includes(", ") ? ", " : " "), 12 + 5 * n);
}

function bubbleTraces(ids, points, nWords, size) {
  return [{
    mode: "markers+text", x: points.map((p) => p[0]), y: points.map((p) => p[1]), customdata: ids,
    text: ids.map((id) => (nWords || isNarrow() ? String(id) : escapeMarkup(firstWords(id, 1)))),
    textfont: { color: INK, size: nWords ? 11 : 10 },
    hovertext: ids.map((id) => `${hoverLabel(id)}<br>${percent(component(id).weight)}`),
    marker: { size: ids.map(size), color: "#cfe0ee", opacity: 0.9, line: { color: BLUE, width: nWords ? 1 : 0 } },
    cliponaxis: false,
  }, {
    mode: "markers+text", x: points.map((p) => p[0]), y: points.map((p) => p[1]), hoverinfo: "skip",
    text: ids.map((id) => escapeMarkup(firstWords(id, nWords))), textposition: "bottom center",
    marker: { size: ids.map((id) => 0.8 * size(id)), opacity: 0 }, textfont: { size: 11 }, cliponaxis: false,
  }].slice(0, nWords ? 2 : 1);
}

function mapSection() {
  const { ids, points, correlation } = data.map, k = ids.length, hidden = { visible: false };
  const widest = (isNarrow() ? 0.7 : 1) * (k > 40 ? 34 : 52), most = heaviest()[0].weight;
  const size = (id) => Math.max(6, widest * Math.sqrt(component(id).weight / most));
  const traces = bubbleTraces(ids, points, k > 40 ? 0 : k > 10 || isNarrow() ? 1 : 2, size);
  const layout = { xaxis: hidden, yaxis: hidden, margin: { l: 24, r: 24, t: 8, b: 20 } };
  return el("div.pair", {},
    section("Which are alike",
      note(`Near ${data.noun}s use like words, as far as a plane can show. Area is weight.`,
        k < data.components.length && ` These are the largest ${k}.`),
      chart("A map of the topics", Math.min(140 + 50 * k, 480), traces, layout, (p) => pickTopic(p.customdata))),
    section("Which go together",
      note("The correlation of their shares across documents: above zero, they appear together. Shares compete, so a little below is usual."),
      correlationChart("Correlations", ids, correlation, (id) => `${firstWords(id, 1)} ${id}`, (p) => pickTopic(ids[p.y]))));
}

function networkSection() {
  const { links, places, withheld } = data.network, title = "Which drive which";
  if (!links.length) return section(title, note(`There are no edges${withheld && `, since ${withheld}`}.`));
  const ids = Object.keys(places).map(Number), depth = largest(ids.map((id) => places[id][1]));
  const strongest = Math.abs(links[0][2]);
  const annotations = links.map(([parent, child, weight]) => ({
    ax: places[parent][0], ay: places[parent][1], axref: "x", ayref: "y", text: "",
    x: places[child][0], y: places[child][1], standoff: 18, startstandoff: 34, arrowhead: 2,
    arrowwidth: 1 + (1.5 * Math.abs(weight)) / strongest, arrowcolor: weight < 0 ? ACCENT : MUTED,
  }));
  const traces = bubbleTraces(ids, ids.map((id) => places[id]), isNarrow() ? 1 : 2, () => 30);
  const end = (id) => el("span.what", {}, chip(id), userText(firstWords(id, 2)));
  return section(title,
    note("A weight is the child's tokens that one token of the parent brings, with its standard error."),
    el("div.pair", {},
      chart("The network", 110 * (depth + 1), traces, {
        annotations, xaxis: { visible: false, range: [0, 1] }, yaxis: { visible: false, range: [depth + 0.45, -0.3] },
      }, (point) => pickTopic(point.customdata)),
      scroller("edges", "Edges", table(["Parent", "Child", "Weight"], links.map(
        ([parent, child, weight, error]) => [end(parent), end(child), estimateWithError(weight, error)])))));
}
