// Rankings and ratings: the orders side by side, and where they disagree.

const hasStars = () => data.family === "ratings";

function groupSections() {
  const ids = data.components.map((group) => group.id);
  return [
    section("Each group's order",
      note(`The best of ${counted(data.n_items, "item")}`, hasStars() && ", with the rating that the group would give",
        ids.length > 1 ? ". Choose an item to find it in every group." : "."),
      el("div.cards", {}, heaviest().map(groupCard))),
    data.disputed.length > 0 && el("div.pair.uneven", {},
      section("Where they disagree",
        note(`The items that divide the groups most, with each group's ${hasStars() ? "rating" : "rank"}.`),
        disputes()),
      data.agreement && section("How far they agree",
        note("The correlation of two orders: 1 is the same, and −1 the reverse."),
        correlations("Agreement", ids, data.agreement, nameOf))),
    section("Shares over time", timeline()),
    eventSection(),
  ];
}

function groupCard(group) {
  const column = data.components.indexOf(group);
  // By name, since a live model renumbers its items.
  const picked = Object.keys(data.items).map(Number).find((row) => data.items[row].name === state.item);
  const entry = (row) => {
    const { name, ranks, stars } = data.items[row];
    return el("li", {}, el("button.item", {
      id: `item-${group.id}-${row}`, "aria-pressed": row === picked, title: name,
      onclick: () => change({ item: row === picked ? null : name }),
    }, el("span.rank", {}, count(ranks[column])), own(name), stars && el("span.weight", {}, figure(stars[column], 3, true))));
  };
  const spread = hasStars() ? `ratings scatter by ${figure(group.dispersion, 2)}` : `dispersion ${figure(group.dispersion, 2)}, where 0 is unanimous`;
  return el("article.card", { style: `border-top-color: ${colourOf(group.id)}` },
    el("h3", {}, chip(group.id), `Weight ${percent(group.weight)}`), note(capital(spread)),
    el("ol", {}, group.best.map(entry), picked !== undefined && !group.best.includes(picked) && entry(picked)),
    group.favourites.length > 0 && note("Likes more than the others do: ",
      group.favourites.map((name, i) => [i > 0 && "; ", own(name)])));
}

function disputes() {
  const items = data.disputed.map((row) => data.items[row]), values = items.map((item) => item.stars ?? item.ranks);
  const ranges = {
    mode: "lines", line: { color: "#c5ccd2", width: 2 }, hoverinfo: "skip",
    x: values.flatMap((own) => [Math.min(...own), Math.max(...own), null]),
    y: values.flatMap((_, i) => [i, i, null]),
  };
  const near = (largest(values.flat()) - Math.min(...values.flat())) / (isNarrow() ? 14 : 36);
  function dodge(own, column) { // so that groups which agree do not hide each other
    const tied = [...own.keys()].filter((other) => Math.abs(own[other] - own[column]) <= near);
    return tied.length > 1 ? 0.4 * (tied.indexOf(column) / (tied.length - 1) - 0.5) : 0;
  }
  const dots = data.components.map(({ id }, column) => ({
    mode: "markers+text", x: values.map((own) => own[column]), cliponaxis: false,
    y: values.map((own, i) => i + dodge(own, column)),
    text: items.map(() => String(id)), textfont: { color: "#fff", size: 10 },
    marker: { color: colourOf(id), size: 18, line: { color: "#fff", width: 1 } },
    hovertext: items.map((item, i) => `${plain(cut(item.name, 44))}<br>${nameOf(id)}: ${figure(values[i][column], 5)}`),
  }));
  const reach = 0.04 * data.n_items + 0.2;
  const ranks = { title: { text: "Rank, with the best at the right" }, range: [data.n_items + reach, 1 - reach], dtick: data.n_items <= 12 ? 1 : undefined };
  return chart("Disputed items", 60 + 33 * items.length, [ranges, ...dots], {
    xaxis: hasStars() ? { title: { text: "Rating" } } : ranks,
    yaxis: named(items.map((item) => folded(item.name, isNarrow() ? 20 : 34)), { showgrid: false }),
  });
}
