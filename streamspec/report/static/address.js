// The reader's choices, kept in the address so that they can be reloaded, bookmarked and sent.

const NUMERIC_CHOICES = ["topic", "relevance", "firstRow", "pageSize"];

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const key of Object.keys(state)) delete state[key];
  for (const [key, text] of given) {
    if (key === "items") state.items = [...new Set(given.getAll(key))].slice(-PALETTE.length);
    else if (!NUMERIC_CHOICES.includes(key)) state[key] = text;
    else if (/^\d{1,15}$/.test(text)) state[key] = +text;
  }
  searchBox.value = state.search ?? "";
}

/** Make some choices. They replace the history's entry, so that Back still leaves the page. */
function remember(choices) {
  Object.assign(state, choices);
  const pairs = Object.entries(state).flatMap(([key, value]) => [value ?? []].flat().map((each) => [key, each]));
  try {
    history.replaceState(null, "", `#${new URLSearchParams(pairs)}`);
  } catch {
    // A notebook's frame has no address, and browsers refuse changes in quick succession.
  }
}
