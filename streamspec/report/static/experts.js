// Experts: the fitted lines, and the coefficients with their errors.

const MAX_CHARTED_FEATURES = 16, MAX_OPEN_CORRECTION = 160;

function expertSections() {
  const fits = [data.axes.length > 0 && lineSection(), data.points.y.length > 0 && fitSection()].filter(Boolean);
  return [
    el("div.cards.experts", {}, heaviest().map(expertCard)),
    ...(data.line ? [section("The line that predicts",
      note("The experts together predict no better than least squares, so the model uses this line."),
      el("p.equation", {}, equationTerms(data.line)))] : []),
    fits.length > 1 ? el("div.pair.uneven", {}, fits) : fits,
    el("div.pair", {}, coefficientTable(), data.features.length > 0 && coefficientChart()),
    historySections(),
  ];
}

function equationTerms(parts) {
  return parts.map((part) => [el("bdi.term", {}, part), " "]);
}

function expertCard({ id, weight, recent_weight: recent, rule: [rule, trust], equation, correction, noise }) {
  return el("article.card", { style: `border-top-color: ${colourOf(id)}` },
    el("h3", {}, chip(id), `Weight ${percent(weight)}`, Math.abs(recent - weight) >= 0.01 && el("small", {}, ` · lately ${percent(recent)}`)),
    data.components.length > 1 && [el("p.rule", {}, el("span.note", {}, "When: "), userText(rule)), trust && note(userText(capitalise(trust)), ".")],
    el("p.equation", {}, equationTerms(equation)),
    correction && (correction.join("").length <= MAX_OPEN_CORRECTION
      ? el("p.equation", {}, el("span.note", {}, "Lately add: "), equationTerms(correction))
      : el("details", { id: `correction-${id}` }, el("summary", { id: `correction-${id}-summary` }, "Lately add …"), el("p.equation", {}, equationTerms(correction)))),
    note(`Noise ${formatNumber(noise)}.`));
}

/** The examples, by the expert that each most likely follows. `place` gives a point's [x, y]. */
function exampleTraces(place) {
  return data.components.map(({ id }, row) => {
    const points = data.points.rows.flatMap((expert, i) => (expert === row ? [place(i, row)] : []))
      .filter(([x]) => x !== null);
    return {
      mode: "markers", x: points.map((p) => p[0]), y: points.map((p) => p[1]), legendgroup: `${id}`,
      name: nameOf(id), showlegend: points.length > 0,
      marker: { color: colourOf(id), symbol: symbolOf(id), size: 5, opacity: 0.4 },
      hovertext: points.map(([x, y]) => `${nameOf(id)}: ${formatNumber(x, 5)}, ${formatNumber(y, 5)}`),
    };
  });
}

function scatterChart(label, traces, across, more) {
  const canZoom = matchMedia("(pointer: fine)").matches; // a finger must still scroll the page
  const axis = (text) => ({ title: { text: escapeMarkup(truncate(text, 40)) }, fixedrange: !canZoom, type: "linear",
    ...(text.endsWith("@year") && { tickformat: "~f" }) });
  return chart(label, 420, traces, {
    xaxis: axis(across), yaxis: axis(data.target), dragmode: canZoom && "zoom",
    showlegend: data.points.y.length > 0 && data.components.length <= 8,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemsizing: "constant" }, ...more,
  });
}

let firstFeature; // the one that the page opened on, which stays when another becomes more significant

function lineSection() {
  const names = data.axes.map((axis) => data.features[axis.feature]);
  const wanted = state.feature ?? (firstFeature ??= names[0]), name = names.includes(wanted) ? wanted : names[0];
  const { x, lines } = data.axes[names.indexOf(name)], { y, fitted } = data.points;
  const heights = [["observed", "As observed"], ["adjusted", "Other features held still"]]
    .slice(0, y.length && data.features.length > 1 ? 2 : 1);
  const isAdjusted = currentChoice("heights", heights.map(([value]) => value)) === "adjusted";
  const place = (i, row) => {
    const line = lines[row];
    if (!isAdjusted) return [x[i], y[i]];
    return line ? [x[i], line.y[0] + line.slope * (x[i] - line.x[0]) + y[i] - fitted[i]] : [null];
  };
  const drawn = data.components.map((expert, row) => [expert, lines[row]]).filter(([, line]) => line);
  const traces = drawn.flatMap(([{ id, noise }, line]) => [{
    mode: "none", fill: "toself", fillcolor: `${colourOf(id)}1f`, hoverinfo: "skip",
    x: [...line.x, ...line.x.toReversed()],
    y: [...line.y.map((v) => v + noise), ...line.y.toReversed().map((v) => v - noise)],
  }, {
    mode: "lines", x: line.x, y: line.y, line: { color: colourOf(id), width: 2.5 },
    hovertext: `${nameOf(id)}: slope ${formatNumber(line.slope)}`,
  }].map((trace) => ({ ...trace, legendgroup: `${id}`, showlegend: false })));
  const annotations = drawn.map(([{ id }, line]) => ({
    x: line.x[1], y: line.y[1], text: String(id), showarrow: false, xanchor: "left",
    bgcolor: colourOf(id), font: { color: "#fff" }, borderpad: 2,
  }));
  const select = el("select", { id: "feature", onchange: () => change({ feature: select.value }) },
    names.map((each) => el("option", { value: each, selected: each === name ? "" : null }, truncate(each, 30))));
  return section("The fitted lines",
    note("Each line has the other features at values typical of that expert's rows. Its band is the noise.",
      data.lately && " The lines are those of the long run.",
      !y.length && " It spans a standard deviation either side of the feature's mean in those rows."),
    name !== wanted && notice("This model has no lines along ", userText(truncate(wanted, 60)), ", so these are along another feature."),
    el("div.controls", {}, el("label", {}, "Along ", select), radioGroup("heights", "Points", heights)),
    scatterChart("The fitted lines", [...exampleTraces(place), ...traces], name, { annotations }));
}

function fitSection() {
  const { y, fitted } = data.points, ends = [Math.min(...fitted), Math.max(...fitted)];
  const diagonal = { mode: "lines", x: ends, y: ends, line: { color: MUTED, width: 1 }, hoverinfo: "skip", showlegend: false };
  return section("How well they fit",
    note(`${countOf(y.length, "example")}, each against the expert that it most likely follows. `,
      "That is judged with the target known, so predictions are less close than this."),
    scatterChart("Targets against fitted values", [...exampleTraces((i) => [fitted[i], y[i]]), diagonal], "Fitted by its expert"));
}

function coefficientTable() {
  const experts = heaviest();
  const cell = (value, error) => el(Math.abs(value) > 2 * error ? "b" : "span", {}, estimateWithError(value, error));
  const coefficient = (e, j) => (e.varies[j] ? cell(e.coefficients[j], e.standard_errors[j]) : "–");
  const rows = data.surest.map((j) => [userText(data.features[j]), ...experts.map((e) => coefficient(e, j))]);
  return section("Coefficients",
    note("The change in ", userText(data.target), " for one unit of a feature, ± its standard error, the most significant first. Bold is over two errors from zero.",
      experts.some((e) => e.varies.includes(false)) && " A dash marks a feature that does not vary in that expert's rows.",
      data.origins && [" ", userText(data.origins)]),
    scroller("coefficients", "Coefficients", table(["Feature", ...experts.map((e) => chip(e.id))],
      [[el("i", {}, "intercept"), ...experts.map((e) => data.intercepts[e.id] ?? cell(e.intercept, e.intercept_error))], ...rows])));
}

function coefficientChart() {
  const features = data.surest.slice(0, MAX_CHARTED_FEATURES), experts = heaviest(), k = experts.length;
  const reach = features.map((j) => largest(experts.map((e) => Math.abs(e.coefficients[j]) + 2 * e.standard_errors[j])) || 1);
  const traces = experts.map(({ id, coefficients, standard_errors: errors, varies }, lane) => ({
    mode: "markers", name: nameOf(id), marker: { color: colourOf(id), symbol: symbolOf(id), size: 7 },
    x: features.map((j, i) => (varies[j] ? coefficients[j] / reach[i] : null)),
    y: features.map((_, i) => i + (0.7 * (lane - (k - 1) / 2)) / k),
    error_x: { array: features.map((j, i) => (2 * errors[j]) / reach[i]), width: 0, color: colourOf(id) },
    hovertext: features.map((j) => `${nameOf(id)}: ${estimateWithError(coefficients[j], errors[j]).textContent}`),
  }));
  return section("Where they differ",
    note("Coefficients with two standard errors either side. Each feature has its own scale.",
      features.length < data.features.length && ` These are the ${features.length} most significant.`),
    chart("Coefficients with their errors", 70 + Math.min(18 + 7 * k, 70) * features.length, traces, {
      showlegend: k <= 8,
      xaxis: { range: [-1.05, 1.05], tickvals: [-0.7, 0, 0.7], ticktext: ["lowers it", "0", "raises it"], showgrid: false, zeroline: true, zerolinecolor: MUTED },
      yaxis: labelledAxis(features.map((j) => truncate(data.features[j], isNarrow() ? 14 : 26)), { showgrid: false }),
      shapes: features.map((_, i) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: i + 0.5, y1: i + 0.5, line: { color: GRID, width: 1 } })),
    }));
}
