// Shares over time, a row for each component, and the events.

const MARKS = {
  rose: ["△", "triangle-up-open", "takes off"],
  born: ["▲", "triangle-up", "born"],
  surged: ["●", "circle", "surged"],
  shifted: ["◆", "diamond", "shifted"],
  retired: ["✕", "x", "retired"],
};
const SOURCES = { examples: "In the documents", stream: "While learning" };

function currentView() {
  const source = chosen("source", data.views.map((view) => view.source));
  return data.views.find((view) => view.source === source);
}

const iso = (seconds) => new Date(1000 * seconds).toISOString().slice(0, -1).replace("T", " ");
const at = (view, place) => (view.dated ? iso(place) : place);
const extent = (view) => [view.dated ? view.stretches[0].from : 0, view.stretches.at(-1).to];

function when(view, place) {
  const [from, to] = extent(view), days = (to - from) / 86400;
  if (!view.dated) return `record ${count(place)}`;
  return iso(place).slice(0, days > 7000 ? 4 : days > 20 ? 10 : 19);
}

/** The silences between stretches, which the axis shrinks to a narrow band. */
function silences(view) {
  const band = view.stretches.reduce((sum, each) => sum + each.to - each.from, 0) / 40;
  const gaps = view.stretches.slice(1).map((next, i) => [view.stretches[i].to, next.from]);
  return gaps.filter(([from, to]) => to - from > band).map(([from, to]) => ({ from, to, band }));
}

function timeAxis(view, more) {
  const rangebreaks = silences(view).map(({ from, to, band }) => (
    { bounds: [iso(from + band / 2), iso(to - band / 2)] }));
  const range = extent(view).map((place) => at(view, place));
  const axis = { type: view.dated ? "date" : "linear", range, rangebreaks, automargin: false };
  const tickformatstops = [{ dtickrange: ["M1", "M6"], value: "%b<br>%Y" }];
  const ticks = rangebreaks.length ? brokenTicks(view) : { nticks: 6, tickformatstops: view.dated ? tickformatstops : [] };
  return { ...axis, ...ticks, tickangle: 0, ticklabeloverflow: "hide past div", ...more };
}

/** Evenly spaced over the stretches. Plotly's own would fall in the silences. */
function brokenTicks({ stretches }) {
  const total = stretches.reduce((sum, { from, to }) => sum + to - from, 0), days = total / 86400;
  const tickvals = [0.06, 0.28, 0.5, 0.72, 0.99].map((part) => {
    let left = part * total;
    return iso(stretches.find(({ from, to }) => (left -= to - from) <= 0).to + left);
  });
  return { tickvals, tickformat: days > 2000 ? "%Y" : days > 4 ? "%-d %b<br>%Y" : "%H:%M<br>%-d %b" };
}

/** Runs of [place, share], broken at silences and where the id was not in the model. */
function runsOf(view, row) {
  const runs = [];
  view.stretches.forEach(({ end, from, to }, s) => {
    const start = s ? view.stretches[s - 1].end : 0, { places } = view;
    for (let i = start; i < end; i++) {
      const share = row.shares[i];
      if (share === null) continue;
      if (i === start) runs.push([[from, share]]);
      else if (row.shares[i - 1] === null) runs.push([[(places[i - 1] + places[i]) / 2, share]]);
      runs.at(-1).push([places[i], share]);
      if (i === end - 1) runs.at(-1).push([to, share]);
      else if (row.shares[i + 1] === null) runs.at(-1).push([(places[i] + places[i + 1]) / 2, share]);
    }
  });
  return runs;
}

/** A row's traces. `height` takes a share to its y. */
function ridge(view, row, height) {
  const colour = colourOf(row.id), runs = runsOf(view, row), [from, to] = extent(view);
  const line = (paths) => {
    const points = paths.flatMap((path) => [...path, null]);
    return {
      mode: "lines",
      x: points.map((p) => p && at(view, p[0])),
      y: points.map((p) => p && height(p[1])),
      hovertext: points.map((p) => p && `${percent(p[1])} around ${when(view, p[0])}`),
    };
  };
  const areas = runs.map((run) => [[run[0][0], 0], ...run, [run.at(-1)[0], 0]]);
  return [
    { ...line(areas), fill: "toself", fillcolor: `${colour}40`, line: { width: 0 }, hoverinfo: "skip" },
    { ...line(runs), line: { color: colour, width: 1.3 } },
    {
      mode: "markers", cliponaxis: false,
      x: row.marks.map(({ place }) => at(view, Math.min(Math.max(place, from), to))),
      y: row.marks.map(() => height(0)),
      hovertext: row.marks.map(({ kind, place }) => `${MARKS[kind][2]}: ${when(view, place)}`),
      marker: {
        symbol: row.marks.map(({ kind }) => MARKS[kind][1]),
        color: row.marks.map(({ kind }) => (kind === "born" || kind === "rose" ? ACCENT : INK)),
        size: row.marks.map(({ kind }) => (kind === "born" || kind === "rose" ? 9 : 6)),
        line: { width: row.marks.map(({ kind }) => (kind === "rose" ? 1.5 : 0)) }, opacity: 1,
      },
    },
  ];
}

const peakOf = (row) => Math.max(largest(row.shares), 1e-4);

function shareChart(view, row) {
  return chart(`The share of ${nameOf(row.id)} over time`, 130, ridge(view, row, (s) => s), {
    margin: { l: 44, r: 20, t: 6, b: 36 },
    xaxis: timeAxis(view, { showgrid: false }),
    yaxis: { tickformat: ".2~%", nticks: 4, range: [0, 1.08 * peakOf(row)] },
  });
}

/** Every component, beside its share over time if there is a view. `onpick` takes an id. */
function timeline(onpick) {
  const view = currentView(), rowOf = (id) => view?.rows.find((row) => row.id === id);
  const arrival = (each) => rowOf(each.id)?.arrival ?? -1e99;
  const orders = [["arrival", "By arrival"], ["size", "By size"]]
    .slice(view?.rows.some((row) => row.arrival !== null) ? 0 : 1);
  if (data.family !== "topics") orders.reverse();
  const byArrival = chosen("order", orders.map(([value]) => value)) === "arrival";
  const listed = [...heaviest(), ...data.retired.filter((each) => rowOf(each.id))];
  if (byArrival) listed.sort((a, b) => arrival(a) - arrival(b));
  const isFew = listed.length <= 8, step = isNarrow() ? 54 : isFew ? 64 : listed.length > 30 ? 26 : 32;
  const scales = [["own", "Own scale"], ["same", "Same scale"]];
  if (isFew) scales.reverse();
  const isOwn = chosen("scale", scales.map(([value]) => value)) === "own";

  const rows = listed.map((each) => el(onpick ? "button.row" : "div.row", {
    id: `row-${each.id}`, "data-id": each.id, title: each.label, style: `height: ${step}px`,
    onclick: () => onpick?.(each.id), onkeydown: stepThroughRows,
  }, el("span.name", {}, chip(each.id), own(each.label),
    el("span.weight", {}, each.retired ? "retired" : percent(each.weight)))));
  if (!view) return [el("div.rows.bare", {}, rows), note("There is no history to draw yet.")];

  const highest = largest(view.rows.map(peakOf)), room = isNarrow() ? 0.48 : 0.8;
  const drawn = listed.map((each, i) => [rowOf(each.id), i + 0.92]).filter(([row]) => row);
  const margin = { l: 6, r: 52, t: 0, b: 6 };
  const ridges = chart("Shares over time", step * listed.length + margin.b, drawn.flatMap(([row, base]) => (
    ridge(view, row, (share) => base - (room * share) / (isOwn ? peakOf(row) : highest)))), {
    margin,
    xaxis: timeAxis(view, { showticklabels: false, showgrid: !isNarrow() }),
    yaxis: { visible: false, range: [listed.length, 0], automargin: false },
    annotations: drawn.map(([row, base]) => ({
      xref: "paper", x: 1, xanchor: "right", xshift: 50, y: base - room / 2, showarrow: false,
      text: `${figure(100 * peakOf(row), 2)}%`, font: { size: 11 },
    })),
  });
  ridges.onclick = ({ clientY }) => {
    rows[Math.floor((clientY - ridges.getBoundingClientRect().top) / step)]?.click();
  };
  const axis = chart("The axis of time", 40, [], {
    margin: { ...margin, t: 36, b: 0 },
    xaxis: timeAxis(view, { side: "top", showgrid: false }),
    yaxis: { visible: false, automargin: false },
    annotations: [{ xref: "paper", yref: "paper", x: 1, y: 1, xanchor: "right", xshift: 50, yanchor: "bottom", text: "peak", showarrow: false }],
  });
  const kinds = new Set(view.rows.flatMap((row) => row.marks.map((mark) => mark.kind)));
  return [
    el("div.controls", {},
      choice("source", "Shares of", data.views.map(({ source }) => [source, SOURCES[source]])),
      choice("order", "Order", orders), listed.length > 1 && choice("scale", "Scale", scales)),
    el("div.axis", {}, el("span.key", {}, Object.keys(MARKS).filter((k) => kinds.has(k)).map(mark)), axis),
    el("div.rows", {}, rows, ridges),
    note(about(view), isOwn && " Each row is scaled to its own peak."),
  ];
}

function stepThroughRows(event) {
  const row = event.target, next = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling }[event.key];
  if (!next?.matches("button")) return;
  event.preventDefault();
  next.focus();
  if (!isNarrow()) next.click();
}

function about(view) {
  const axis = view.dated ? "by date (UTC)" : "by position", plural = `${data.noun}s`;
  const total = view.sizes.reduce((a, b) => a + b);
  return [
    view.source === "examples"
      ? `Shares of ${counted(total, "document")} ${axis}, as today's ${plural} see them.`
      : `Shares of the stream ${axis}, as the model saw it then. A row is blank while its ` +
        `${data.noun} was not in the model, although the stream may have had it.`,
    view.source === "examples" && data.moved_on &&
      ` Much of the stream went to ${plural} that are now retired, so today's may misread its past.`,
    silences(view).length > 0 && " Long periods without records are cut from the axis.",
    view.is_partial && ` Minor retired ${plural} are not shown.`,
  ];
}

const mark = (kind) => el(`span.mark.${kind}`, {}, el("i", { "aria-hidden": true }, MARKS[kind][0]), MARKS[kind][2]);
const moment = (event) => event.date?.slice(0, 16) ?? `record ${count(event.n_seen)}`;

function eventList(events, onpick) {
  const name = ({ id, label }) => (onpick && component(id)
    ? el("button.link", { onclick: () => onpick(id) }, own(label)) : own(label));
  return el("ol.events", {}, events.toReversed().map((event) => el("li", {},
    el("span.when", {}, moment(event)), mark(event.kind),
    el("span.what", {}, chip(event.id), name(event)), el("span.weight", {}, percent(event.share)))));
}

function eventSection(onpick) {
  const early = data.events.filter((event) => event.early);
  const news = data.events.filter((event) => !event.early);
  const kinds = Object.keys(MARKS).filter((kind) => news.some((event) => event.kind === kind));
  const kind = chosen("kind", ["all", ...kinds]);
  return section("What happened",
    note(news.length
      ? `Newest first, with the share at the time. Born is when the model found it, ` +
        "shifted when it had changed much, and surged when its share had more than doubled."
      : "Nothing has been born, retired, shifted or surged since the model's first records."),
    kinds.length > 1 && el("div.controls", {}, choice("kind", "Kind", ["all", ...kinds].map((k) => [k, capital(k)]))),
    news.length > 0 && scroller("events", "Events",
      eventList(news.filter((event) => kind === "all" || event.kind === kind), onpick)),
    early.length > 0 && el("details", { id: "early" },
      el("summary", { id: "early-summary" }, `${counted(early.length, "event")} while the model was starting`),
      scroller("early-events", "Early events", eventList(early, onpick))));
}
