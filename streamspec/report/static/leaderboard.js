// The overall leaderboard of votes or ratings.

const PAGE_SIZES = [25, 100];

// These outlast a new snapshot, so that it does not disturb a reader who is typing or listening.
const searchBox = el("input", {
  id: "search", type: "search", placeholder: "Search by name or id", "aria-label": "Search the items by name or id",
  autocomplete: "off", spellcheck: false, oninput: () => showFromRow(0),
});
const boardFrame = el("section", { id: "leaderboard" }), boardControls = el("div.controls"), boardBody = el("div");
const searchStatus = el("span.note", { id: "search-status", role: "status" });

function boardSection() {
  const { elo, n_items } = data.board, heading = el("h2", {}, "Leaderboard");
  if (!n_items) {
    return setChildren(boardFrame, heading, note(data.n_seen ? `No item can be shown yet. ${rareItemsText()}` : "There are no records yet."));
  }
  setChildren(boardControls, searchBox,
    elo && radioGroup("units", "Scale of the scores", [["odds", "Log-odds"], ["elo", "Elo"]]),
    csvButton("leaderboard", boardCsv), searchStatus);
  return setChildren(boardFrame, heading, boardNotes(), lostItemsNotice(), boardControls, setChildren(boardBody, boardResults()));
}

function showFromRow(row) {
  remember({ firstRow: row || null, search: searchBox.value || null });
  replaceContent(boardBody, boardResults);
}

const isElo = () => Boolean(data.board.elo) && state.units === "elo";
const toElo = (score) => data.board.elo.origin + data.board.elo.unit * score;
const onScale = (score) => (isElo() ? toElo(score) : score);
const scoreName = () => (isElo() ? "Elo" : "Score");

const fixedFormats = []; // by number of decimals: making one takes far longer than using it

function formatFixed(x, decimals) {
  const digits = Math.min(Math.max(decimals, 0), 20);
  fixedFormats[digits] ??= new Intl.NumberFormat("en", {
    minimumFractionDigits: digits, maximumFractionDigits: digits, useGrouping: "min2", signDisplay: "negative",
  });
  return fixedFormats[digits].format(x).replace("-", "−");
}

// An Elo point is about a hundredth of the unit of log-odds.
const formatScore = (score) => formatFixed(onScale(score), data.board.decimals - (isElo() ? 2 : 0));
const formatInterval = (low, high) => `${formatScore(low)} to ${formatScore(high)}`;
const rareItemsText = () => `An item with very few ${data.board.noun}s or users is left out, since it could give one of them away.`;

/** How to read the scores, and what else the votes have shown. */
function boardNotes() {
  const { elo, position_bias: bias, tie_rate, n_islands, n_items, history, noun } = data.board;
  const lead = (logOdds) => (isElo() ? `${count(elo.unit * logOdds)} Elo points` : `${formatNumber(logOdds, 2)} in log-odds`);
  const scale = elo
    ? `The average score is ${isElo() ? elo.origin : 0}, and a lead of ${lead(Math.log(2))} means odds of two to one.`
    : "A score is the rating that an average user gives. It is shrunk towards the mean while an item has few ratings.";
  const facts = [
    bias && `Voters favour the item on the ${bias > 0 ? "left" : "right"}: against an equal one it takes ` +
      `${percent(1 / (1 + Math.exp(-Math.abs(bias))))} of the wins, a lead of ${lead(Math.abs(bias))} that is kept out of the scores.`,
    tie_rate >= 0.001 && `Two equally good items tie in ${percent(tie_rate)} of their votes, and a tie is half a win.`,
    n_islands > 1 && `The items form ${count(n_islands)} islands that no vote connects, so scores and ranks compare only within an island.`,
    standings.size < n_items && `This page, its search and its CSV hold only the best ${count(standings.size)} of ${countOf(n_items, "item")}. An export has them all.`,
  ].filter(Boolean);
  return [
    note(scale, history && ` Older ${noun}s count for less.`),
    facts.length > 0 && el("p", { id: "facts" }, facts.join(" ")),
  ];
}

/** One page of the items that the search finds, beside their scores over time. */
function boardResults() {
  const found = findStandings(), { history } = data.board;
  const sizes = history || data.components ? PAGE_SIZES : PAGE_SIZES.toReversed(); // short, if more follows
  const size = currentChoice("pageSize", sizes);
  const nPages = Math.ceil(found.length / size), page = Math.floor(Math.max(0, Math.min(state.firstRow ?? 0, found.length - 1)) / size);
  const rows = found.slice(page * size, (page + 1) * size), drawn = drawnItems(found);
  const status = searchWords().length ? `Found ${count(found.length)} of ${countOf(standings.size, "item")}` : countOf(standings.size, "item");
  if (searchStatus.textContent !== status) searchStatus.textContent = status;
  const board = el("div.board", {},
    rows.length ? boardTable(rows, drawn) : el("p", {}, "No item has that name or id."),
    found.length > PAGE_SIZES[0] && el("nav.controls", { "aria-label": "Pages of the leaderboard" },
      pageButtons(page, nPages, size, `${count(page * size + 1)}–${count(page * size + rows.length)} of ${count(found.length)}`),
      radioGroup("pageSize", "Rows on a page", sizes.map((n) => [n, `${n} rows`]))),
    note(rows.length > 0 && "The rank range spans the ranks that the uncertainty of the scores allows. ", rareItemsText()));
  return history ? el("div.beside", {}, board, el("div.over-time", { id: "over-time" }, scoresOverTime(drawn), moveList(found))) : board;
}

function pageButtons(page, nPages, size, position) {
  function turnTo(target) {
    showFromRow(target * size);
    if (boardControls.getBoundingClientRect().top < 0) boardControls.scrollIntoView();
  }
  // A button that was really disabled would drop the keyboard's focus.
  const button = (name, target) => el("button.file", {
    id: `page-${name.toLowerCase()}`, "aria-disabled": target === page, onclick: () => target !== page && turnTo(target),
  }, name);
  return nPages > 1 && el("span.pages", {}, button("First", 0), button("Previous", Math.max(page - 1, 0)),
    el("span", {}, position), button("Next", Math.min(page + 1, nPages - 1)), button("Last", nPages - 1));
}

function boardTable(rows, drawn) {
  const { noun, n_islands, history } = data.board, axis = intervalAxis(rows), words = searchWords();
  const isChoosable = history || data.components;
  function line(row) {
    const isFoundById = words.some((word) => !row.folded[0].includes(word));
    const name = [drawn.includes(row) && swatch(row), itemName(row, needsId(row) || isFoundById)];
    const isOneRank = row.best_rank === row.worst_rank;
    return el("tr", {},
      el("td.place", {}, count(row.rank), row.isTied && el("small", {}, " tied")),
      el("th.who", { scope: "row" }, isChoosable ? itemButton("button", "standing", row, name) : name,
        n_islands > 1 && row.island && el("small.island", {}, ` island ${count(row.island)}`)),
      el("td.score", {}, formatScore(row.score)),
      el("td.interval", {}, formatInterval(row.low, row.high)),
      el("td.drawn", { "aria-hidden": true }, intervalBar(row, axis)),
      el("td.range", {}, el("span.unit", {}, isOneRank ? "rank " : "ranks "), count(row.best_rank), !isOneRank && `–${count(row.worst_rank)}`),
      el("td.count", {}, row.n < 10 ? String(row.n) : count(row.n), el("span.unit", {}, ` ${noun}${row.n === 1 ? "" : "s"}`)));
  }
  const head = (name, text) => el(`th.${name}`, { scope: "col" }, text);
  const ticks = axis.ticks.map(({ text, left }) => el("span", { style: `left: ${left}%` }, text));
  return el("table", { "aria-label": "Leaderboard" },
    el("thead", {}, el("tr", {}, head("place", "Rank"), head("who", "Item"), head("score", scoreName()), head("interval", "95% interval"),
      el("th.drawn", { "aria-hidden": true }, el("div.ticks", {}, ticks)), head("range", "Rank range"), head("count", `${capitalise(noun)}s`))),
    el("tbody", { onkeydown: stepThroughTable }, rows.map(line)));
}

/** The range of an axis for [score, low, high]. A newcomer's wide interval is cut, or it would squeeze the rest. */
function scoreRange(estimates) {
  const column = (i) => estimates.map((each) => onScale(each[i])), least = (values) => -largest(values.map((x) => -x));
  const [scores, lows, highs] = [0, 1, 2].map(column);
  const reach = 1.5 * highs.map((high, i) => high - lows[i]).sort((a, b) => a - b)[(estimates.length - 1) >> 1];
  const [from, to] = [Math.max(least(lows), least(scores) - reach), Math.min(largest(highs), largest(scores) + reach)];
  const margin = 0.02 * (to - from) || 1;
  return [from - margin, to + margin];
}

/** A few round ticks, and a function that takes a score to a percentage of the width. */
function intervalAxis(rows) {
  const [from, to] = scoreRange(rows.map(({ score, low, high }) => [score, low, high]));
  const left = (value) => (100 * (value - from)) / (to - from);
  const least = (to - from) / (formatScore(rows[0].score).length > 6 ? 2.5 : 5); // long labels need more room
  const step = [1, 2, 5, 10].map((m) => m * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
  const values = Array.from({ length: 6 }, (_, i) => (Math.ceil(from / step) + i) * step).filter((value) => value <= to);
  const ticks = values.map((value) => ({ left: left(value), text: formatFixed(value, -Math.floor(Math.log10(step) + 1e-9)) }));
  return { ticks, place: (score) => left(onScale(score)) };
}

function intervalBar({ score, low, high }, { ticks, place }) {
  const [from, to] = [place(low), place(high)];
  const bar = `i.bar${from < 0 ? ".cut-low" : ""}${to > 100 ? ".cut-high" : ""}`;
  return el("div.track", {}, ticks.map(({ left }) => el("i.grid", { style: `left: ${left}%` })),
    el(bar, { style: `left: ${Math.max(from, 0)}%; right: ${Math.max(100 - to, 0)}%` }),
    el("i.dot", { style: `left: ${place(score)}%` }));
}

/** The whole board, whatever the search, and on both scales. */
function boardCsv() {
  const { elo, decimals, n_islands } = data.board, scores = ["score", "low", "high"];
  const keys = ["rank", "id", "name", ...scores, "best_rank", "worst_rank", "n", ...(n_islands > 1 ? ["island"] : [])];
  const inElo = (row) => (elo ? scores.map((key) => +toElo(row[key]).toFixed(Math.max(decimals - 1, 0))) : []);
  return toCsv([...keys.with(1, "item"), ...(elo ? ["elo", "elo_low", "elo_high"] : [])],
    [...standings.values()].map((row) => [...keys.map((key) => row[key]), ...inElo(row)]));
}
