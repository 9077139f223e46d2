// On a server: follow its snapshots, and say truthfully how current the page is.

const POLL_MILLISECONDS = 1000, HIDDEN_SLOWDOWN = 10;
const SLOW_MILLISECONDS = 10_000, TIMEOUT_MILLISECONDS = 120_000; // of a request
const STALE_SECONDS = 300; // a daemon that gets records saves about once a minute
const NEEDS_TOKEN = "The server needs its token: reload the page to give it";

// The age is apart from the status, so that a screen reader does not announce every second.
const liveStatus = el("b", { id: "status", role: "status" }), liveAge = el("span", { id: "age" });
const liveness = el("p.note.live", {}, liveStatus, liveAge);
const feed = {
  version: null, // the ETag of the snapshot that is drawn
  writtenAt: null, // and when it was written, by this browser's clock
  askedAt: null, // when the request in progress was sent
  problem: "Waiting for the first snapshot",
};

function formatAge(seconds) {
  const [unit, length] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, n]) => seconds >= 2 * n) ?? ["second", 1];
  return countOf(Math.floor(seconds / length), unit);
}

function showLiveness() {
  const age = feed.writtenAt && Math.max(Date.now() - feed.writtenAt, 0) / 1000;
  const isSlow = feed.askedAt && Date.now() - feed.askedAt > SLOW_MILLISECONDS;
  const status = (isSlow && "The server is slow to answer") || feed.problem || (age > STALE_SECONDS ? "No recent snapshot" : "Live");
  if (liveStatus.textContent !== status) liveStatus.textContent = status;
  liveness.classList.toggle("behind", status !== "Live");
  liveAge.textContent = age === null ? "" : ` · this snapshot is ${formatAge(age)} old`;
}

/** Draw any new snapshot, unless the reader is selecting or dragging. Return what is amiss. */
async function poll() {
  feed.askedAt = Date.now();
  const reply = await fetch("report.json", { cache: "no-cache", signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) }).catch(() => null);
  const version = reply?.headers.get("ETag"), isNew = reply?.status === 200 && version !== feed.version;
  const fresh = isNew && await reply.json().catch(() => null);
  feed.askedAt = null;
  if (!reply) return "The server does not answer";
  if (reply.status === 401) return NEEDS_TOKEN;
  if (!reply.ok || (isNew && !fresh)) return "The server cannot give its report";
  const refusal = reply.headers.get("Snapshot-Refused") === "1" && "The server cannot load the newest snapshot: see its log";
  if (reply.status === 204) return refusal || (data ? "The server has no snapshot now" : "Waiting for the first snapshot");
  if (isNew && data) {
    if (document.activeElement !== searchBox && String(getSelection())) return "Paused while text is selected";
    if (main.matches(":active")) return feed.problem;
  }
  if (isNew) await setData(fresh);
  Object.assign(feed, { version, writtenAt: Date.now() - 1000 * reply.headers.get("Snapshot-Age") });
  return refusal;
}

async function follow() {
  main.replaceChildren(liveness);
  setInterval(showLiveness, POLL_MILLISECONDS);
  for (let nSkipped = 0; ; await new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS))) {
    if (document.hidden && data && ++nSkipped % HIDDEN_SLOWDOWN) continue; // the tab's title counts incidents
    feed.problem = await poll().catch((error) => {
      reportError(error);
      return "This page cannot draw the newest snapshot: reload it";
    });
    showLiveness();
    if (feed.problem === NEEDS_TOKEN) return; // or the browser would ask for it every second
  }
}
