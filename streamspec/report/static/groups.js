// Two or more taste groups: their orders side by side, and where they disagree.

const showsRatings = () => Boolean(taskLayout().showsRatings);

function groupSections() {
  const ids = data.components.map((group) => group.id);
  return [
    section("Each group's order",
      note(`The best of ${countOf(data.n_items, "item")}`, showsRatings() && ", with the rating that the group would give",
        ". Choose an item, here or on the leaderboard, to find it in every group.",
        groupItems.size < data.n_items && ` That and scores.csv cover ${count(groupItems.size)} of them, mainly those with the most ${data.board.noun}s.`),
      el("div.cards", {}, heaviest().map(groupCard))),
    data.disputed.length > 0 && el("div.pair.uneven", {},
      section("Where they disagree",
        note(`The items that divide the groups most, with each group's ${showsRatings() ? "rating" : "rank"}.`),
        disputeChart()),
      data.agreement && section("How far they agree",
        note("The correlation of two orders: 1 is the same, and −1 the reverse."),
        correlationChart("Agreement", ids, data.agreement, nameOf))),
    historySections(),
  ];
}

function groupCard(group) {
  const column = data.components.indexOf(group);
  const others = chosenIds().filter((id) => groupItems.has(id) && !group.best.includes(id))
    .sort((a, b) => groupItems.get(a).ranks[column] - groupItems.get(b).ranks[column]);
  const entry = (id) => {
    const item = groupItems.get(id);
    return el("li", {}, itemButton("button.item", `item-${group.id}`, item,
      el("span.rank", {}, count(item.ranks[column])), itemName(item),
      showsRatings() && el("span.weight", {}, formatNumber(item.scores[column], 3, true))));
  };
  const spread = showsRatings() ? `ratings scatter by ${formatNumber(group.dispersion, 2)}` : `dispersion ${formatNumber(group.dispersion, 2)}, where 0 is unanimous`;
  return el("article.card", { style: `border-top-color: ${colourOf(group.id)}` },
    el("h3", {}, chip(group.id), `Weight ${percent(group.weight)}`), note(capitalise(spread)),
    el("ol", {}, [...group.best, ...others].map(entry)),
    group.favourites.length > 0 && note("Likes more than the others do: ",
      group.favourites.map((id, i) => [i > 0 && "; ", itemName(groupItems.get(id))])));
}

function disputeChart() {
  const items = data.disputed.map((id) => groupItems.get(id)), values = items.map((item) => (showsRatings() ? item.scores : item.ranks));
  const ranges = {
    mode: "lines", line: { color: "#c5ccd2", width: 2 }, hoverinfo: "skip",
    x: values.flatMap((byGroup) => [Math.min(...byGroup), Math.max(...byGroup), null]),
    y: values.flatMap((_, i) => [i, i, null]),
  };
  const near = (largest(values.flat()) - Math.min(...values.flat())) / (isNarrow() ? 14 : 36);
  function dodge(byGroup, column) { // so that groups which agree do not hide each other
    const tied = [...byGroup.keys()].filter((other) => Math.abs(byGroup[other] - byGroup[column]) <= near);
    return tied.length > 1 ? 0.4 * (tied.indexOf(column) / (tied.length - 1) - 0.5) : 0;
  }
  const dots = data.components.map(({ id }, column) => ({
    mode: "markers+text", x: values.map((byGroup) => byGroup[column]), cliponaxis: false,
    y: values.map((byGroup, i) => i + dodge(byGroup, column)),
    text: items.map(() => String(id)), textfont: { color: "#fff", size: 10 },
    marker: { color: colourOf(id), size: 18, line: { color: "#fff", width: 1 } },
    hovertext: items.map((item, i) => `${escapeMarkup(itemLabel(item))}<br>${nameOf(id)}: ${formatNumber(values[i][column], 5)}`),
  }));
  const reach = 0.04 * data.n_items + 0.2;
  const ranks = { title: { text: "Rank, with the best at the right" }, range: [data.n_items + reach, 1 - reach], dtick: data.n_items <= 12 ? 1 : undefined };
  return chart("Disputed items", 60 + 33 * items.length, [ranges, ...dots], {
    xaxis: showsRatings() ? { title: { text: "Rating" } } : ranks,
    yaxis: labelledAxis(items.map((item) => wrapName(item.name, isNarrow() ? 20 : 34) + namesakeSuffix(item)), { showgrid: false }),
  });
}

function groupTables() {
  const header = ["rank", "score"].flatMap((kind) => data.components.map(({ id }) => `${kind}_${id}`));
  const row = ({ id, name, n, ranks, scores }) => [id, name, n, ...ranks, ...scores];
  return { scores: () => toCsv(["item", "name", "entries", ...header], [...groupItems.values()].map(row)) };
}
