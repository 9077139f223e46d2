// Related topics in a tree. A group is a largest branch whose topics are positively correlated.

const MAX_UNFOLDED_TOPICS = 30;
const treeBody = el("div", { id: "tree" });
const unfoldedGroups = new Map(); // the reader's choice for a group, by each of its ids
let treeCursor; // the id of the one row that Tab reaches

const leavesOf = (node) => (node.branches ? node.branches.flatMap(leavesOf) : [node.id]);
const groupsOf = (node) => (!node.branches ? [] : node.correlation > 0 ? [node] : node.branches.flatMap(groupsOf));

function isUnfolded(group) {
  return leavesOf(group).map((id) => unfoldedGroups.get(id)).find((choice) => choice !== undefined) ?? data.map.ids.length <= MAX_UNFOLDED_TOPICS;
}

function unfoldGroups(groups, choice) {
  for (const id of groups.flatMap(leavesOf)) unfoldedGroups.set(id, choice);
  replaceContent(treeBody, topicTree);
}

function treeSection() {
  const { ids, tree } = data.map, plural = `${data.noun}s`;
  return section(`Related ${plural}`,
    note(groupsOf(tree).length
      ? `The ${plural} of a group appear in the same documents, and the more so the thicker their branch. Dashed branches join those that do not.`
      : `No two ${plural} tend to appear in the same documents. Dashed branches join first those that exclude each other least.`,
    ids.length < data.components.length && ` These are the largest ${ids.length}.`),
    setChildren(treeBody, topicTree()));
}

/** The rows that show, and the forks between them. A fork's level is one above its branches'. */
function layOutTree(groups) {
  const rows = [], forks = [];
  function place(node, group) {
    if (groups.includes(node)) {
      rows.push({ node, group: null });
      if (!isUnfolded(node)) return { row: rows.length - 1, level: 0 };
      group = node;
    }
    if (!node.branches) return { row: rows.push({ node, group }) - 1, level: 0 };
    const ends = node.branches.map((branch) => place(branch, group));
    forks.push({ ends, correlation: node.correlation, row: (ends[0].row + ends[1].row) / 2, level: 1 + largest(ends.map(({ level }) => level)) });
    return forks.at(-1);
  }
  return { rows, forks, depth: place(data.map.tree, null).level };
}

function topicTree() {
  const groups = groupsOf(data.map.tree), { rows, forks, depth } = layOutTree(groups);
  const height = isNarrow() ? 42 : 30, step = Math.min(16, (isNarrow() ? 84 : 200) / depth), width = step * depth + 4;
  const lines = forks.map(({ ends: [upper, lower], level, correlation }) => {
    const x = (each) => width - step * each, isRelated = correlation > 0;
    const arm = ({ row, level: end }) => el("i", {
      style: `top: ${(row - upper.row) * height}px; width: ${x(end) - x(level)}px`,
    });
    return el(isRelated ? "div.fork.related" : "div.fork", {
      title: `Mean correlation ${formatNumber(correlation)}`,
      style: `left: ${x(level)}px; top: ${(upper.row + 0.5) * height}px; height: ${(lower.row - upper.row) * height}px;` +
        `--thickness: ${1 + Math.round(Math.min(7 * Math.max(correlation, 0), 3))}px`,
    }, arm(upper), arm(lower));
  });
  const items = rows.map(treeRow), areAllUnfolded = groups.every(isUnfolded);
  (items.find(({ id }) => id === treeCursor) ?? items[0]).tabIndex = 0;
  return [
    groups.length > 1 && el("div.controls", {}, el("button.file", { id: "unfold", onclick: () => unfoldGroups(groups, !areAllUnfolded) },
      `${areAllUnfolded ? "Fold" : "Unfold"} all ${groups.length} groups`)),
    el("div.tree", { style: `padding-left: ${width}px; --row: ${height}px` },
      el("div", { "aria-hidden": true }, lines),
      el("div", { role: "tree", "aria-label": `Related ${data.noun}s` }, items)),
  ];
}

const groupRowId = (group) => `branch-${Math.min(...leavesOf(group))}`;

function treeRow({ node, group }) {
  const shared = {
    role: "treeitem", tabindex: -1, "aria-level": group ? 2 : 1, onkeydown: (event) => stepThroughTree(event, node, group),
    onfocus: ({ target }) => {
      for (const row of target.parentNode.children) row.tabIndex = row === target ? 0 : -1;
      treeCursor = target.id;
    },
  };
  if (!node.branches) {
    const { id, label, weight } = component(node.id);
    return el("button.name", { ...shared, id: `leaf-${id}`, "data-id": id, title: label, onclick: () => pickTopic(id, `leaf-${id}`) },
      chip(id), userText(label), el("span.weight", {}, percent(weight)));
  }
  const members = leavesOf(node).map(component).sort((a, b) => b.weight - a.weight);
  const name = [...new Set(members.map(({ terms }) => terms[0]))].join(" · ");
  return el("button.name.branch", {
    ...shared, id: groupRowId(node), "aria-expanded": isUnfolded(node), title: name, onclick: () => unfoldGroups([node], !isUnfolded(node)),
  }, userText(name), el("span.weight", {}, el("span.size", {}, countOf(members.length, data.noun)), " ", percent(sum(members.map(({ weight }) => weight)))));
}

/** The keys of the ARIA tree pattern. Enter and the space bar press the row's button. */
function stepThroughTree(event, node, group) {
  const row = event.currentTarget, focus = (other) => other?.focus();
  const act = {
    ArrowDown: () => focus(row.nextSibling), ArrowUp: () => focus(row.previousSibling),
    Home: () => focus(row.parentNode.firstChild), End: () => focus(row.parentNode.lastChild),
    ArrowRight: () => node.branches && (isUnfolded(node) ? focus(row.nextSibling) : unfoldGroups([node], true)),
    ArrowLeft: () => (group ? focus(document.getElementById(groupRowId(group))) : node.branches && unfoldGroups([node], false)),
  }[event.key];
  if (!act || event.altKey || event.metaKey) return;
  event.preventDefault();
  act();
}
