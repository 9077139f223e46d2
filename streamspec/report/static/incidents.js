// What is happening now: the open incidents, and then the latest that have ended.

const openIncidents = () => data.incidents.filter((incident) => !incident.ended);

/** Ended incidents take one line until the reader asks for them. Without any, nothing is shown. */
function incidentSection() {
  const open = openIncidents(), ended = data.incidents.filter((incident) => incident.ended);
  const past = ended.length > 0 && el("details", { id: "ended" },
    el("summary", { id: "ended-summary" }, !open.length && "No incident is open. ",
      `The last to end, at ${eventTime(ended[0].ended)}: `, userText(ended[0].label),
      ended.length > 1 && ` (and ${ended.length - 1} before it)`),
    el("ol.incidents", {}, ended.map(incidentCard)));
  if (!open.length && !data.lately) return past;
  return section("Happening now", el("ol.incidents", {}, data.lately && driftCard(), open.map(incidentCard)), past);
}

/** How the latest rows differ from the long run, with the last alert. Such an alert has no end. */
function driftCard() {
  const alert = data.events.findLast(({ since, incident }) => since !== null && incident === null);
  const subject = alert && (alert.id === null ? userText(alert.label) : `the share of ${data.noun} ${alert.id}`);
  return el("li.incident.open", {}, el("p", {}, userText(data.lately)),
    alert && note(`The last alert, at ${eventTime(alert)}: `, subject, ` ${alert.kind} · ${eventDetails(alert, false)}`));
}

function incidentCard(incident) {
  const { number, kind, label, since, raised, ended, observed, expected, nearest, became } = incident;
  const what = kind === "burst" ? "Burst of words" : `Surge of ${data.noun ?? "component"} ${nearest?.id}`;
  return el(ended ? "li.incident" : "li.incident.open", {},
    note(`${what} · alert ${number}, at ${eventTime(raised)}`),
    el("h3", {}, label ? userText(label) : "Words too rare to show"),
    el("p", {}, ended ? `From ${eventTime(since)} to ${eventTime(ended)}` : `Since ${eventTime(since)}`, since.date && " UTC"),
    observed !== null && el("p", {}, el("b", {}, countOf(observed, "record")),
      !ended && " by the alert,", ` against ${formatExpected(expected)} expected`),
    kind === "burst" && (nearest ? topicLine("Nearest", nearest) : note(`No ${data.noun ?? "component"} is near.`)),
    became && topicLine("Became", became),
    incidentExamples(incident));
}

function topicLine(relation, { id, label }) {
  const known = data.components && component(id), name = userText(known?.label ?? label);
  return el("p.what", {}, el("span.note", {}, relation), data.components ? chip(id) : `${id} `,
    known && taskLayout().onpick ? el("button.link", { onclick: () => taskLayout().onpick(id) }, name) : name);
}

/** The first quotation shows, and the others fold away. Without any, the records' numbers do. */
function incidentExamples({ number, label, examples, documents }) {
  const words = new Set(label.toLowerCase().split(/,? /));
  const [first, ...others] = documents.map((each, i) => quotation(`example-${number}-${i}`, each, words));
  if (!first) return examples.length > 0 && note(`Examples: records ${examples.map(count).join(" · ")}`);
  return [first, others.length > 0 && el("details", { id: `examples-${number}` },
    el("summary", { id: `examples-${number}-summary` }, countOf(others.length, "more example")), others)];
}
