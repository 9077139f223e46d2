// Shares over time, a row for each component, and the events.

// For each kind: its sign, Plotly's symbol, its name, and what it means.
const MARKS = {
  onset: ["△", "triangle-up-open", "takes off"],
  burst: ["★", "star", "burst", "a group of words was rising"],
  surged: ["●", "circle", "surged", "its share was rising"],
  rose: ["↑", "arrow-up", "rose", "the target was above what the model expected"],
  fell: ["↓", "triangle-down", "fell", "a share or the target was below what the model expected"],
  ended: ["■", "square", "ended", "a burst or a surge was over"],
  born: ["▲", "triangle-up", "born", "the model found it"],
  split: ["◀", "triangle-left", "split", "it came out of another"],
  returned: ["⬟", "pentagon", "returned", "it came back under its old id"],
  shifted: ["◆", "diamond", "shifted", "it had changed much"],
  joined: ["▶", "triangle-right", "joined", "it went into another"],
  retired: ["✕", "x", "retired", "it left the model"],
};
const isArrival = (kind) => ["onset", "born", "split", "returned"].includes(kind);
const SOURCES = { examples: "In the documents", stream: "While learning" };

/** The sections that any task can have. */
function historySections() {
  return [section("Shares over time", timeline()), eventSection()];
}

function currentView() {
  const source = currentChoice("source", data.views.map((view) => view.source));
  return data.views.find((view) => view.source === source);
}

const isoTime = (seconds) => new Date(1000 * seconds).toISOString().slice(0, -1).replace("T", " ");
const isBursty = (view) => view.stretches.length > 1;
const extent = (view) => [view.dated ? view.stretches[0].from : 0, view.stretches.at(-1).to];

function formatPlace(view, place) {
  const [from, to] = extent(view), days = (to - from) / 86400;
  if (!view.dated) return `record ${count(place)}`;
  return isoTime(place).slice(0, days > 7000 ? 4 : days > 20 ? 10 : 19);
}

/** Give each stretch its knots: the [place, x] of its start, its points and its end. Bursts lie
 * between 0 and 1, each as wide as its records, since by the clock a busy day would be a sliver. */
function layOutStretches(view) {
  const n = view.stretches.length, minWidth = Math.min(0.09, 0.5 / n), gap = minWidth / 5;
  const free = 1 - n * minWidth - (n - 1) * gap, total = sum(view.sizes);
  let x = -gap;
  return view.stretches.map(({ end, from, to }, s) => {
    const start = s ? view.stretches[s - 1].end : 0, sizes = view.sizes.slice(start, end);
    const places = [from, ...view.places.slice(start, end), to], unit = minWidth / sum(sizes) + free / total;
    const xs = [x += gap, ...sizes.map((size) => (x += size * unit) - (size * unit) / 2), x];
    return { start, knots: places.map((place, i) => [place, isBursty(view) ? xs[i] : place]) };
  });
}

const sum = (numbers) => numbers.reduce((a, b) => a + b);
const axisValue = (view, x) => (view.dated && !isBursty(view) ? isoTime(x) : x);

/** A place's x. One without records goes to the nearest end of a stretch. */
function xOf(stretches, place) {
  const beyond = ({ knots }) => Math.max(knots[0][0] - place, place - knots.at(-1)[0]);
  const { knots } = stretches.reduce((a, b) => (beyond(b) < beyond(a) ? b : a));
  const i = knots.findIndex(([knot]) => knot >= place);
  if (i <= 0) return knots.at(i)[1];
  const [[from, left], [to, right]] = knots.slice(i - 1);
  return left + ((right - left) * (place - from)) / (to - from);
}

function timeAxis(view, more) {
  const tickformatstops = view.dated ? [{ dtickrange: ["M1", "M6"], value: "%b<br>%Y" }] : [];
  const axis = isBursty(view)
    ? { type: "linear", range: [0, 1], ...burstTicks(view), tickfont: { size: 10.5 }, showgrid: false }
    : { type: view.dated ? "date" : "linear", range: extent(view).map((x) => axisValue(view, x)), nticks: 6, tickformatstops };
  return { ...more, ...axis, automargin: false, tickangle: 0, ticklabeloverflow: "hide past div" };
}

/** A narrow stretch is named by its days, and a wide one at a few of its points. */
function burstTicks(view) {
  const [from, to] = extent(view), days = (to - from) / 86400;
  const parts = (place) => {
    const [, day, month, year, time] = new Date(1000 * place).toUTCString().split(" ");
    return days > 365 ? [month, year] : days > 4 ? [+day, month] : [time.slice(0, 5), `${+day} ${month}`];
  };
  const tickLabel = (first, last = first) => {
    const [[a, b], [c, d]] = [first, last].map(parts), isRange = days > 4 && days <= 365 && b === d && a !== c;
    return isRange ? `${a}–${c}<br>${b}` : parts((first + last) / 2).join("<br>");
  };
  const ticks = layOutStretches(view).flatMap(({ knots }) => {
    const [[first, left], [last, right]] = [knots[0], knots.at(-1)], n = Math.floor((right - left) / 0.12);
    if (n < 2) return [[(left + right) / 2, tickLabel(first, last)]];
    return Array.from({ length: n }, (_, i) => {
      const away = ([, x]) => Math.abs(x - left - ((i + 0.5) * (right - left)) / n);
      const [place, x] = knots.reduce((a, b) => (away(b) < away(a) ? b : a));
      return [x, tickLabel(place)];
    });
  }).reduce((kept, tick) => (tick[0] - kept.at(-1)?.[0] < 0.1 ? kept : [...kept, tick]), []);
  return { tickvals: ticks.map(([x]) => x), ticktext: ticks.map(([, text]) => text) };
}

/** Runs of [x, share, place], broken at long gaps and where the id was not in the model. */
function runsOf(stretches, row) {
  const runs = [];
  for (const { start, knots } of stretches) {
    const shares = row.shares.slice(start, start + knots.length - 2);
    shares.forEach((share, i) => {
      if (share === null) return;
      const [place, x] = knots[i + 1];
      const edge = (j) => [j in shares ? (x + knots[j + 1][1]) / 2 : knots[j + 1][1], share, place];
      if (shares[i - 1] == null) runs.push([edge(i - 1)]);
      runs.at(-1).push([x, share, place]);
      if (shares[i + 1] == null) runs.at(-1).push(edge(i + 1));
    });
  }
  return runs;
}

/** Whether to show a late arrival in the accent colour, which only a single colour leaves free. */
const isHighlighted = (row) => taskLayout().hasOneColour && row.arrival !== null && colourOf(row.id) !== MUTED;

/** A row's traces. `height` takes a share to its y. */
function ridgeTraces(view, row, height) {
  const colour = isHighlighted(row) ? ACCENT : colourOf(row.id);
  const stretches = layOutStretches(view), runs = runsOf(stretches, row);
  const line = (paths) => {
    const points = paths.flatMap((path) => [...path, null]);
    return {
      mode: "lines",
      x: points.map((p) => p && axisValue(view, p[0])),
      y: points.map((p) => p && height(p[1])),
      hovertext: points.map((p) => p && `${percent(p[1])} around ${formatPlace(view, p[2])}`),
    };
  };
  const areas = runs.map((run) => [run[0].with(1, 0), ...run, run.at(-1).with(1, 0)]);
  return [
    { ...line(areas), fill: "toself", fillcolor: `${colour}40`, line: { width: 0 }, hoverinfo: "skip" },
    { ...line(runs), line: { color: colour, width: 1.3 } },
    {
      mode: "markers", cliponaxis: false,
      x: row.marks.map(({ place }) => axisValue(view, xOf(stretches, place))),
      y: row.marks.map(() => height(0)),
      hovertext: row.marks.map(({ kind, place }) => `${MARKS[kind][2]}: ${formatPlace(view, place)}`),
      marker: {
        symbol: row.marks.map(({ kind }) => MARKS[kind][1]),
        color: row.marks.map(({ kind }) => (isArrival(kind) ? ACCENT : INK)),
        size: row.marks.map(({ kind }) => (kind === "onset" || kind === "joined" ? 9 : isArrival(kind) ? 11 : 6)),
        line: { width: row.marks.map(({ kind }) => (kind === "onset" ? 1.5 : 0)) }, opacity: 1,
      },
    },
  ];
}

const peakOf = (row) => Math.max(largest(row.shares), 1e-4);

/** A row's peak share and when it was, as text. A row that never had a share has neither. */
function describePeak(view, row) {
  const place = view.places[row.shares.indexOf(peakOf(row))];
  return place !== undefined && { share: `${formatNumber(100 * peakOf(row), 2)}%`, when: formatPlace(view, place).slice(0, view.dated ? 16 : undefined) };
}

function shareChart(view, row) {
  return chart(`The share of ${nameOf(row.id)} over time`, 130, ridgeTraces(view, row, (s) => s), {
    margin: { l: 44, r: 20, t: 6, b: 36 },
    xaxis: timeAxis(view, { showgrid: false }),
    yaxis: { tickformat: ".2~%", nticks: 4, range: [0, 1.08 * peakOf(row)] },
  });
}

/** Every component, beside its share over time if there is a view. `onpick` takes an id. */
function timeline(onpick) {
  const view = currentView(), rowOf = (id) => view?.rows.find((row) => row.id === id);
  const arrival = (each) => rowOf(each.id)?.arrival ?? 1e99;
  const orders = [["arrival", "By arrival"], ["size", "By size"]]
    .slice(view?.rows.some((row) => row.arrival !== null) ? 0 : 1);
  if (!taskLayout().hasOneColour) orders.reverse();
  const byArrival = currentChoice("order", orders.map(([value]) => value)) === "arrival";
  const retired = data.retired.filter((each) => rowOf(each.id));
  const listings = [["hidden", "Current"], ["shown", `With ${count(retired.length)} retired`]].slice(0, retired.length ? 2 : 1);
  const showsRetired = currentChoice("retired", listings.map(([value]) => value)) === "shown";
  const listed = [...heaviest(), ...(showsRetired ? retired : [])];
  if (byArrival) listed.sort((a, b) => arrival(a) - arrival(b));
  const isFew = listed.length <= 8, step = isNarrow() ? 54 : isFew ? 64 : listed.length > 30 ? 28 : 32;
  const scales = [["own", "Own scale"], ["same", "Same scale"]];
  if (isFew) scales.reverse();
  const isOwn = currentChoice("scale", scales.map(([value]) => value)) === "own";

  const peaks = listed.map((each) => rowOf(each.id) && describePeak(view, rowOf(each.id)));
  const rows = listed.map((each, i) => el(onpick ? "button.row" : "div.row", {
    id: `row-${each.id}`, "data-id": each.id, title: each.label, style: `height: ${step}px`,
    onclick: () => onpick?.(each.id, `row-${each.id}`), onkeydown: stepThroughRows,
  }, el("span.name", {}, chip(each.id), userText(each.label),
    el("span.weight", {}, each.retired ? "retired" : percent(each.weight))),
  peaks[i] && el("span.peak", {}, el("span.unseen", {}, "peak "), el("b", {}, peaks[i].share), " ", peaks[i].when)));
  if (!view) return [el("div.rows.bare", {}, rows), note("There is no history to draw yet.")];

  const drawn = listed.map((each, i) => [rowOf(each.id), i + 0.92]).filter(([row]) => row);
  const highest = largest(drawn.map(([row]) => peakOf(row))), ridgeHeight = isNarrow() ? 0.48 : 0.8;
  const peakWidth = 14 + 6 * largest([7, ...peaks.map((peak) => peak?.when?.length ?? 0)]);
  const margin = { l: 6, r: peakWidth, t: 0, b: 6 };
  const ridges = chart("Shares over time", step * listed.length + margin.b, drawn.flatMap(([row, base]) => (
    ridgeTraces(view, row, (share) => base - (ridgeHeight * share) / (isOwn ? peakOf(row) : highest)))), {
    margin,
    xaxis: timeAxis(view, { showticklabels: false, showgrid: !isNarrow() }),
    yaxis: { visible: false, range: [listed.length, 0], automargin: false },
  });
  let pressedRow; // the click that Plotly makes of a tap has no position
  ridges.onpointerdown = ({ clientY }) => { pressedRow = rows[Math.floor((clientY - ridges.getBoundingClientRect().top) / step)]; };
  ridges.onclick = () => pressedRow?.click();
  const axis = chart("The axis of time", 40, [], {
    margin: { ...margin, t: 36, b: 0 },
    xaxis: timeAxis(view, { side: "top", showgrid: false }),
    yaxis: { visible: false, automargin: false },
    annotations: [{ xref: "paper", yref: "paper", x: 1, y: 1, xanchor: "right", xshift: peakWidth - 6, yanchor: "bottom", text: isNarrow() ? "weight,<br>peak" : "peak,<br>and when", align: "right", showarrow: false }],
  });
  const kinds = new Set(drawn.flatMap(([row]) => row.marks.map((mark) => mark.kind)));
  return [
    el("div.controls", {},
      radioGroup("source", "Shares of", data.views.map(({ source }) => [source, SOURCES[source]])),
      radioGroup("order", "Order", orders), listed.length > 1 && radioGroup("scale", "Scale", scales),
      radioGroup("retired", `Retired ${data.noun}s`, listings)),
    el("div.axis", {}, el("span.key", {}, Object.keys(MARKS).filter((k) => kinds.has(k)).map(mark),
      !isNarrow() && el("span.weight", {}, "weight")), axis),
    el("div.rows", {}, rows, ridges),
    note(describeView(view, showsRetired), isOwn && " Each row is scaled to its own peak.",
      " The weight is today's model's own estimate, and need not lie within the shares drawn."),
  ];
}

function stepThroughRows(event) {
  const row = event.target, next = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling }[event.key];
  if (!next?.matches("button")) return;
  event.preventDefault();
  next.focus();
  if (!isNarrow()) next.click();
}

function describeView(view, showsRetired) {
  const axis = view.dated ? "by date (UTC)" : "by position", plural = `${data.noun}s`;
  const total = sum(view.sizes), [from, to] = extent(view).map((place) => formatPlace(view, place));
  return [
    view.source === "examples"
      ? `Shares of ${countOf(total, "document")} ${axis}, as today's ${plural} see them.`
      : `Shares of the stream ${axis}, as the model saw it then. A row is blank while its ` +
        `${data.noun} was not in the model, although the stream may have had it.`,
    view.source === "examples" && data.moved_on &&
      ` Much of the stream went to ${plural} that are now retired, so today's may misread its past.`,
    isBursty(view) && ` The records come in bursts, from ${from} to ${to}, so the axis gives room ` +
      "by records and not by days, and is cut where there are none for long.",
    view.rows.some(isHighlighted) && " Orange rows arrive after the start.",
    view.source === "examples" && view.rows.some((row) => row.marks.some(({ kind }) => kind === "born")) &&
      " Born is when the model found it, which may be long after its first documents.",
    view.is_partial && (showsRetired || !data.retired.length) && ` Minor retired ${plural} are not shown.`,
  ];
}

const mark = (kind) => el(isArrival(kind) ? "span.mark.arrival" : "span.mark", {}, el("i", { "aria-hidden": true }, `${MARKS[kind][0]}\ufe0e`), MARKS[kind][2]);
const eventTime = (event) => event.date?.slice(0, 16) ?? `record ${count(event.n_seen)}`;

/** A mean against its expectation, to the digits that show their difference. */
function levelChange({ score, previous_score: expected }) {
  const ratio = Math.max(Math.abs(score), Math.abs(expected)) / Math.abs(score - expected);
  const digits = Math.min(Math.max(Math.ceil(Math.log10(ratio)) + 2, 3), 15) || 3;
  return `averaged ${formatNumber(score, digits)} against ${formatNumber(expected, digits)} expected`;
}

/** What an event has to say besides its label. */
function eventDetails(event, isOfWords) {
  const { number, kind, id, related, incident, since, observed, expected } = event;
  return [
    event.score !== null && levelChange(event),
    related !== null && `${kind === "split" ? "from" : "into"} ${data.noun} ${related}`,
    observed !== null && `${count(observed)} against ${formatExpected(expected)} expected`,
    since !== null && incident === null && `since record ${count(since)}`,
    isOfWords && id !== null && `nearest to ${data.noun} ${id}`,
    incident !== null && `${incident === number ? "" : "of "}alert ${incident}`,
  ].filter(Boolean).join(" · ");
}

function eventList(events, onpick) {
  const surges = new Set(data.events.filter(({ kind }) => kind === "surged").map(({ number }) => number));
  function what(event) {
    const { kind, id, label, incident } = event;
    const isOfWords = kind === "burst" || (kind === "ended" && !surges.has(incident));
    const name = onpick && !isOfWords && component(id)
      ? el("button.link", { id: `event-${event.number}`, onclick: () => onpick(id) }, userText(label)) : userText(label);
    return el("span.what", {}, !isOfWords && id !== null && chip(id), el("span", {}, name, " ", el("small", {}, eventDetails(event, isOfWords))));
  }
  return el("ol.events", {}, events.toReversed().map((event) => el("li", {},
    el("span.when", {}, eventTime(event)), mark(event.kind), what(event), el("span.weight", {}, event.score === null && percent(event.share)))));
}

function eventSection(onpick) {
  const early = data.events.filter((event) => event.early);
  const later = data.events.filter((event) => !event.early);
  const kinds = Object.keys(MARKS).filter((kind) => later.some((event) => event.kind === kind));
  const kind = currentChoice("kind", ["all", ...kinds]);
  return section("What happened",
    note(later.length
      ? ["Newest first, with the share at the time.", kinds.map((k) => ` ${capitalise(k)}: ${MARKS[k][3]}.`)]
      : "Nothing has changed since the model's first records."),
    kinds.length > 1 && el("div.controls", {}, radioGroup("kind", "Kind", ["all", ...kinds].map((k) => [k, capitalise(k)]))),
    later.length > 0 && scroller("events", "Events",
      eventList(later.filter((event) => kind === "all" || event.kind === kind), onpick)),
    early.length > 0 && el("details", { id: "early" },
      el("summary", { id: "early-summary" }, `${countOf(early.length, "event")} while the model was starting`),
      scroller("early-events", "Early events", eventList(early, onpick))));
}
