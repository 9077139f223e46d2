// What the charts share. Plotly reads markup in its text, so all text goes through `escapeMarkup`, and
// no chart has a template.

const INK = "#1f2933", MUTED = "#5f6b76", GRID = "#e6e9ec", BLUE = "#2f6c9f", ACCENT = "#b8500f";
const PALETTE = [BLUE, ACCENT, "#1b7f62", "#8a4fa8", "#a8325e", "#7a6a00", "#0f7c8f", "#55606b"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "x", "triangle-down", "star"];

const escapeMarkup = (text) => text.replace(/[&<>]/g, (c) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[c]);
const hoverLabel = (id) => escapeMarkup(`${id}: ${truncate(component(id).label, 44)}`);
const isNarrow = () => innerWidth < 700;

// An id keeps its place in the palette when a live model gains or loses others.
const slots = new Map();
function slotOf(id) {
  if (!slots.has(id)) {
    const taken = data.components.map((each) => slots.get(each.id));
    slots.set(id, [...taken.keys()].find((slot) => !taken.includes(slot)));
  }
  return slots.get(id);
}

function colourOf(id) {
  if (!data.components.some((each) => each.id === id)) return MUTED;
  return taskLayout().hasOneColour ? BLUE : PALETTE[slotOf(id) % PALETTE.length];
}
const symbolOf = (id) => SYMBOLS[slotOf(id) % SYMBOLS.length];

const pendingCharts = []; // Plotly can measure a chart only once it is in the page
let library; // loaded for the first chart, so that text and tables do not wait for it

async function loadLibrary() {
  document.head.append(el("script", {}, await unpack(document.getElementById("library").textContent)));
}

let pressedChart;

// Plotly answers a tap with a click of its own, which has no position. If that scrolls the page,
// the browser's click then lands on whatever has come under the finger.
addEventListener("pointerdown", ({ target }) => { pressedChart = target.closest(".chart"); }, true);
addEventListener("click", (event) => {
  if (!event.isTrusted) return;
  const pressed = pressedChart;
  pressedChart = null;
  if (!pressed || !event.detail || pressed.contains(event.target)) return; // a key's click has no detail
  event.stopPropagation();
  event.preventDefault();
}, true);

const chartViews = new Map(); // the reader's zoom and hidden series, by a chart's label and axes

/** What the reader has changed in a chart, as parts of its layout and its traces. */
function readChartView({ layout: { xaxis, yaxis }, data: traces }) {
  const zoom = ({ fixedrange, autorange, range }) => (fixedrange || autorange ? {} : { range: [...range] });
  return { x: zoom(xaxis), y: zoom(yaxis), hidden: traces.filter(({ visible }) => visible === "legendonly").map(seriesName) };
}
const seriesName = (trace) => trace.legendgroup ?? trace.name;

function chart(label, height, traces, { xaxis, yaxis, ...layout }, onclick) {
  const node = el("div.chart", { role: "img", "aria-label": label, style: `height: ${height}px` });
  const axis = { fixedrange: true, zeroline: false, gridcolor: GRID, automargin: true };
  pendingCharts.push(async () => {
    await (library ??= loadLibrary());
    if (!node.isConnected) return;
    const key = JSON.stringify([label, xaxis.title, yaxis.title]), view = chartViews.get(key);
    const visible = (trace) => (view?.hidden.includes(seriesName(trace)) ? "legendonly" : true);
    await Plotly.newPlot(node, traces.map((trace) => ({ hoverinfo: "text", visible: visible(trace), ...trace })), {
      height,
      font: { family: getComputedStyle(node).fontFamily, size: 12, color: MUTED },
      margin: { l: 8, r: 8, t: 8, b: 8 },
      paper_bgcolor: "#0000", plot_bgcolor: "#0000", showlegend: false, dragmode: false,
      hovermode: "closest",
      hoverlabel: { bgcolor: "#fff", bordercolor: MUTED, font: { color: INK }, align: "left" },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      xaxis: { ...axis, ...xaxis, ...view?.x }, yaxis: { ...axis, ...yaxis, ...view?.y }, ...layout,
    }, { displayModeBar: false, typesetMath: false, doubleClick: "autosize" });
    if (!node.isConnected) return;
    for (const event of ["plotly_relayout", "plotly_restyle"]) node.on(event, () => chartViews.set(key, readChartView(node)));
    if (onclick) node.on("plotly_click", ({ points }) => onclick(points[0]));
  });
  return node;
}

/** Break a name into two lines of about n characters. */
function wrapName(name, n) {
  const space = name.lastIndexOf(" ", n);
  if (name.length <= n || space < 1) return truncate(name, n);
  return `${name.slice(0, space)}\n${truncate(name.slice(space + 1), n)}`;
}

/** An axis with a name at each whole number. A category axis would merge equal names. */
function labelledAxis(names, more) {
  const ticks = { tickvals: [...names.keys()], ticktext: names.map((name) => escapeMarkup(name).replace("\n", "<br>")) };
  return { ...ticks, range: [names.length - 0.5, -0.5], ticklabelstandoff: 6, ...more };
}

function correlationChart(label, ids, matrix, nameAt, onclick) {
  const k = ids.length, z = matrix.map((row, i) => row.map((r, j) => (i === j ? null : r)));
  const reach = k > 8 ? Math.max(0.3, largest(z.flat().map(Math.abs))) : 1;
  const pair = (i, j) => `${hoverLabel(ids[i])}<br>${hoverLabel(ids[j])}<br>${formatNumber(matrix[i][j])}`;
  const trace = {
    type: "heatmap", z, zmin: -reach, zmax: reach, hoverongaps: false,
    xgap: +(k <= 40), ygap: +(k <= 40),
    colorscale: [[0, "#d9884a"], [0.5, "#f7f7f5"], [1, k > 8 ? "#4686bb" : "#74a7d0"]],
    colorbar: { thickness: 8, outlinewidth: 0, len: 0.6, xpad: 4 },
    hovertext: z.map((row, i) => row.map((_, j) => pair(i, j))),
  };
  const annotations = k > 8 ? [] : z.flatMap((row, y) => row.map((r, x) => (
    { x, y, text: r === null ? "" : formatNumber(r), showarrow: false, font: { color: INK } })));
  const style = { showgrid: false, ticks: "", showticklabels: k <= 40, tickfont: { size: k > 24 ? 9 : 11 } };
  return chart(label, Math.min(140 + 50 * k, 480), [trace], {
    annotations,
    xaxis: labelledAxis(ids.map(String), { ...style, range: [-0.5, k - 0.5] }),
    yaxis: labelledAxis(ids.map(nameAt), style),
  }, onclick);
}
