// The topics broken down by a column of the examples, such as product or source.

const N_GROUP_BARS = 8;

const groupTotals = () => data.breakdown.groups.map((_, g) => sum(data.breakdown.counts.map((row) => row[g])));

const breakable = (name) => userText(name.split(/(?<=[._/])/).map((part) => [part, el("wbr")])); // such as card_lost

function breakdownSection() {
  const { column, groups, ids, counts, max_undercount, csv } = data.breakdown, title = ["By ", userText(column)];
  if (!groups.length) return section(title, note("There are no documents to count."));
  const bases = [["group", `Share of the ${truncate(column, 20)}`], ["topic", `Share of the ${data.noun}`]];
  const isOfGroup = currentChoice("shares", bases.map(([value]) => value)) === "group";
  const totals = groupTotals(), total = sum(totals);
  const rows = ids.map((id, i) => {
    const n = sum(counts[i]);
    return { id, n, counts: counts[i], shares: counts[i].map((each, g) => each / ((isOfGroup ? totals[g] : n) || 1)) };
  }).sort((a, b) => (a.id === null) - (b.id === null) || b.n - a.n);
  const highest = largest(rows.flatMap((row) => row.shares));
  const cell = (n, share, heat) => el("td", { style: `--heat: ${heat.toFixed(3)}` },
    n ? [el("b", {}, percent(share)), " ", el("small", {}, count(n))] : el("small", {}, "0"));
  const heading = (name, n, full) => el("th", { scope: "col", title: full }, name, " ", el("small", {}, count(n)));
  const topic = (id) => (id === null ? el("i", {}, `No ${data.noun}`)
    : el("button.what", { id: `by-${id}`, "data-id": id, title: component(id).label, onclick: () => pickTopic(id, `by-${id}`) },
      chip(id), userText(component(id).label)));
  return section(title,
    note(`${countOf(total, "document")}, each under its main ${data.noun}. A cell has their share and their number, and each ${isOfGroup ? "column" : "row"} adds up to 100%.`,
      data.hidden.length > 0 && ids.includes(null) && ` Those of hidden ${data.noun}s count as having none.`,
      max_undercount > 0 && ` There were too many values to count each, so up to ${count(max_undercount)} of a column's documents may be among the others.`),
    el("div.controls", {}, radioGroup("shares", "Shares", bases), csvButton("breakdown", csv)),
    scroller("breakdown", `The ${data.noun}s by ${column}`, el("table.heat", {},
      el("thead", {}, el("tr", {}, el("th", { scope: "col" }, capitalise(data.noun)),
        groups.map((name, g) => heading(breakable(truncate(name, 48)), totals[g], name)), heading(el("bdi", {}, "All"), total))),
      el("tbody", { onkeydown: stepThroughTable }, rows.map((row) => el("tr", {}, el("th", { scope: "row" }, topic(row.id)),
        row.counts.map((n, g) => cell(n, row.shares[g], row.shares[g] / highest)),
        cell(row.n, isOfGroup ? row.n / total : 1, 0)))))));
}

/** The largest groups among one topic's documents, against their shares of all the documents. */
function groupBars(id) {
  const { column, groups, ids } = data.breakdown, counts = data.breakdown.counts[ids.indexOf(id)];
  const present = [...groups.keys()].filter((g) => counts[g]).sort((a, b) => counts[b] - counts[a]);
  if (!present.length) return null;
  const shown = present.slice(0, N_GROUP_BARS), totals = groupTotals(), n = sum(counts);
  const bars = shown.map((g) => [groups[g], counts[g] / n, totals[g] / sum(totals), `${count(counts[g])} · `]);
  return [
    el("h3", {}, `Its ${countOf(n, "document")}, by `, userText(column)),
    el("ol.group-bars", {}, shareBars(bars, "all the documents")),
    present.length > shown.length && note(`And ${count(n - sum(shown.map((g) => counts[g])))} more, which the table shows.`),
  ];
}
