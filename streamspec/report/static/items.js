// The items of votes and ratings: their names, the search, and those that the reader has chosen.

let standings, groupItems; // the rows of the leaderboard, best first, and of the groups' table, by id

/** Turn the tables, which come by column, into rows. This is done once for each snapshot. */
function readItems() {
  function rowsOf(columns) {
    const keys = Object.keys(columns);
    return new Map(columns.id.map((id, i) => {
      const row = {};
      for (const key of keys) row[key] = columns[key][i];
      row.name ||= id;
      if (row.rank) row.isTied = columns.rank[i - 1] === row.rank || columns.rank[i + 1] === row.rank;
      return [id, row];
    }));
  }
  standings = rowsOf(data.board.items);
  groupItems = rowsOf(data.items ?? { id: [] });
  lastSearch = {};
}

const needsId = (item) => item.has_namesake && item.id !== item.name;
const namesakeSuffix = (item) => (needsId(item) ? ` (id ${truncate(item.id, 24)})` : "");
const itemLabel = (item) => truncate(item.name, 44) + namesakeSuffix(item); // for a chart

function itemName(item, showsId = needsId(item)) {
  return el("span.item-name", { title: item.id === item.name ? item.name : `${item.name} (id ${item.id})` },
    userText(item.name), Boolean(showsId) && el("small", {}, " (id ", userText(item.id), ")"));
}

// Letters with a stroke, and ligatures, which Unicode does not decompose.
const PLAIN_LETTERS = { ø: "o", ł: "l", đ: "d", ħ: "h", æ: "ae", œ: "oe", ς: "σ", "’": "'" };

/** Drop case and accents. Going by way of upper case also makes "ß" and "ss" one. */
const foldText = (text) => text.normalize("NFKD").replace(/\p{Mn}/gu, "").toUpperCase().toLowerCase()
  .replace(/[øłđħæœς’]/g, (letter) => PLAIN_LETTERS[letter]);
const searchWords = () => foldText(searchBox.value).split(/\s+/).filter(Boolean);

let lastSearch;

/** The standings whose name or id has every word of the search: exact matches first, and then by rank. */
function findStandings() {
  const words = searchWords(), query = words.join(" ");
  if (lastSearch.query === query) return lastSearch.found;
  const exact = [], partial = [];
  for (const row of standings.values()) {
    const texts = query ? (row.folded ??= [foldText(row.name), foldText(row.id)]) : [];
    if (texts.includes(query)) exact.push(row);
    else if (words.every((word) => texts.some((text) => text.includes(word)))) partial.push(row);
  }
  lastSearch = { query, found: exact.concat(partial) };
  return lastSearch.found;
}

const chosenIds = () => (state.items ?? []).filter((id) => standings.has(id) || groupItems.has(id));

const namesSeen = new Map(); // of the chosen items, since they may leave the model

/** Name the chosen items that the page no longer has. They are chosen again if they return. */
function lostItemsNotice() {
  const present = chosenIds(), lost = (state.items ?? []).filter((id) => !present.includes(id));
  for (const id of present) namesSeen.set(id, (standings.get(id) ?? groupItems.get(id)).name);
  return lost.length > 0 && notice("Chosen, but not on this leaderboard: ",
    lost.map((id, i) => [i > 0 && "; ", userText(namesSeen.get(id) ?? `item ${truncate(id, 44)}`)]), ".");
}

/** Choose an item or let it go. Once the colours are used up, the earliest choice makes room. */
function toggleItem(id) {
  const ids = chosenIds();
  change({ items: ids.includes(id) ? ids.filter((other) => other !== id) : [...ids, id].slice(-PALETTE.length) });
}

/** A button that chooses an item. `place` keeps its element id apart from the item's other buttons. */
function itemButton(name, place, item, ...children) {
  return el(name, {
    id: `${place}-${encodeURIComponent(item.id)}`, "aria-pressed": chosenIds().includes(item.id),
    onclick: () => toggleItem(item.id),
  }, children);
}

/** Write CSV as formatting.py's `to_csv` does, in which no text is a formula. */
function toCsv(header, rows) {
  const formulaStart = new RegExp(data.board.formula_start, "g");
  function cell(value) {
    if (typeof value !== "string") return value;
    const text = value.replace(formulaStart, "$1'");
    return /[",]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  }
  return [header, ...rows].map((row) => `${row.map(cell).join(",")}\r\n`).join("");
}
