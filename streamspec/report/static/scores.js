// Under a half-life: the items' scores over time, and their rises and falls.

const N_DRAWN = 5, Z_95 = 1.96;
const MOVES = { rose: ["▲", "triangle-up"], fell: ["▼", "triangle-down"] }; // the sign, and Plotly's symbol

const seriesOf = (id) => data.board.history.series.find((series) => series.id === id);
const chosenStandings = () => chosenIds().map((id) => standings.get(id)).filter(Boolean);

let itemColours = new Map(); // an item keeps its colour for as long as it is drawn

/** The chosen items, and the first that a search finds. With neither, the best few. */
function drawnItems(found) {
  if (!data.board.history) return [];
  const followed = new Set(data.board.history.series.map(({ id }) => id)), isFollowed = (row) => followed.has(row.id);
  const chosen = chosenStandings();
  const first = chosen.length && !searchWords().length ? [] : found.filter(isFollowed).slice(0, N_DRAWN);
  const drawn = [...new Set([...chosen.filter(isFollowed), ...first])].slice(0, PALETTE.length);
  itemColours = new Map(drawn.map(({ id }) => [id, itemColours.get(id)]));
  for (const [id, colour] of itemColours) {
    if (!colour) itemColours.set(id, PALETTE.find((each) => ![...itemColours.values()].includes(each)));
  }
  return drawn;
}

const pointTime = (place) => (data.board.history.dated ? `${isoTime(place).slice(0, 16)} UTC` : `record ${count(place)}`);
const swatch = (item) => el("i.swatch", { style: `background: ${itemColours.get(item.id)}` });

function scoresOverTime(drawn) {
  const { series, places } = data.board.history, chosen = chosenStandings();
  const missing = chosen.filter((row) => !seriesOf(row.id));
  const isMarked = data.board.moves.some(({ id }) => itemColours.has(id));
  return [
    el("h3", {}, "Scores over time"),
    note(drawn.length > 0 && `With 95% intervals, up to ${pointTime(places.at(-1))}. `, isMarked && "Triangles mark rises and falls. ",
      "Choose items on the leaderboard, or search, to draw them."),
    drawn.length > 0 && scoreChart(drawn),
    el("div.legend", {}, drawn.map((row) => el("span", {}, swatch(row), itemName(row))),
      chosen.length > 0 && el("button.link", { id: "clear-items", onclick: clearChoice }, "Clear the choice")),
    (missing.length > 0 || !drawn.length) && note(
      missing.length > 0 && ["There is no history of ", missing.map((row, i) => [i > 0 && "; ", itemName(row)]), ". "],
      `The model follows ${countOf(series.length, "item")}, among them the best at the chart's latest point.`),
  ];
}

function clearChoice() {
  change({ items: [] });
  searchBox.focus({ preventScroll: true }); // the button is gone
}

/** Runs of { place, score, low, high }, broken where the item was not followed. */
function scoreRuns(id) {
  const { scores, errors } = seriesOf(id), runs = [];
  scores.forEach((score, i) => {
    if (score === null) return;
    if (scores[i - 1] == null) runs.push([]);
    runs.at(-1).push({ place: data.board.history.places[i], score, low: score - Z_95 * errors[i], high: score + Z_95 * errors[i] });
  });
  return runs;
}

function scoreChart(drawn) {
  const { dated } = data.board.history, x = (place) => (dated ? isoTime(place) : place);
  const path = (runs, value) => runs.flatMap((run) => [...run.map(value), null]);
  const layers = drawn.map((item) => {
    const color = itemColours.get(item.id), runs = scoreRuns(item.id), name = escapeMarkup(itemLabel(item));
    const outlines = runs.map((run) => [...run.map((p) => [p.place, p.high]), ...run.toReversed().map((p) => [p.place, p.low])]);
    const moves = data.board.moves.filter((move) => move.id === item.id && (!dated || move.date));
    const band = {
      mode: "lines", x: path(outlines, ([place]) => x(place)), y: path(outlines, ([, end]) => onScale(end)),
      fill: "toself", fillcolor: `${color}22`, line: { width: 1, color: `${color}22` }, hoverinfo: "skip",
    };
    const line = {
      mode: runs.some((run) => run.length === 1) ? "lines+markers" : "lines", line: { color, width: 2 }, marker: { size: 5 },
      x: path(runs, (p) => x(p.place)), y: path(runs, (p) => onScale(p.score)),
      hovertext: path(runs, (p) => `${name}<br>${formatScore(p.score)} (${formatInterval(p.low, p.high)})<br>${pointTime(p.place)}`),
    };
    const marks = {
      mode: "markers", cliponaxis: false,
      x: moves.map((move) => x(dated ? move.time : move.n_seen)), y: moves.map((move) => onScale(move.score)),
      marker: { symbol: moves.map(({ kind }) => MOVES[kind][1]), color, size: 13, opacity: 1, line: { color: "#fff", width: 1 } },
      hovertext: moves.map((move) => `${name}<br>${move.kind} ${moveText(move)}<br>${eventTime(move)}`),
    };
    return { band, line, marks, estimates: [...runs.flat().map((p) => [p.score, p.low, p.high]), ...moves.map(({ score }) => [score, score, score])] };
  });
  const estimates = layers.flatMap((layer) => layer.estimates);
  return chart("Scores over time", isNarrow() ? 280 : 340, ["band", "line", "marks"].flatMap((key) => layers.map((layer) => layer[key])), {
    xaxis: { type: dated ? "date" : "linear", nticks: 6, tickangle: 0 },
    yaxis: { title: { text: scoreName() }, range: estimates.length ? scoreRange(estimates) : undefined },
  });
}

const moveText = (move) => `from ${formatScore(move.previous_score)} to ${formatScore(move.score)}`;

/** The rises and falls of the items that the search finds, or of all. */
function moveList(found) {
  const { moves } = data.board, isSearching = searchWords().length > 0;
  const ids = isSearching && new Set(found.map(({ id }) => id)), listed = moves.filter(({ id }) => !ids || ids.has(id));
  function entry(move) {
    const item = standings.get(move.id);
    return el("li", {}, el("span.when", {}, eventTime(move)),
      el("span.mark", {}, el("i", { "aria-hidden": true }, `${MOVES[move.kind][0]}\ufe0e`), move.kind),
      el("span", {},
        item ? itemButton("button.link", `move-${move.number}`, item, itemName(item)) : userText(move.label),
        " ", el("small", {}, moveText(move))));
  }
  return [
    el("h3", {}, "Rises and falls"),
    note(listed.length ? "Changes of score beyond what chance explains, newest first" : "No score has changed beyond what chance explains",
      isSearching && ", among the items found", "."),
    listed.length > 0 && scroller("moves", "Rises and falls", el("ol.events", {}, listed.toReversed().map(entry))),
  ];
}

function scoreTables() {
  const { history, moves } = data.board, tables = {};
  const names = (id, label) => [id, standings.get(id)?.name ?? label];
  if (history) {
    const places = history.places.map((place) => (history.dated ? isoTime(place).slice(0, 19) : place));
    const rows = ({ id, scores, errors }) => places.flatMap((place, i) => (scores[i] === null ? [] : [[place, ...names(id), scores[i], errors[i]]]));
    tables["scores-over-time"] = () => toCsv([history.dated ? "time" : "record", "item", "name", "score", "standard_error"], history.series.flatMap(rows));
  }
  if (moves.length) {
    tables["rises-and-falls"] = () => toCsv(["record", "time", "kind", "item", "name", "previous_score", "score"],
      moves.map((move) => [move.n_seen, move.date, move.kind, ...names(move.id, move.label), move.previous_score, move.score]));
  }
  return tables;
}
