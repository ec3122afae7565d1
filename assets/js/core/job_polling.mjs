// Applies the result of each poll of the server: the job tray, and the workspace's revision.
import { onClick } from "./controls.mjs";
import { sendRequest, setProps } from "./dash.mjs";
import { createElement, queryAll } from "./dom.mjs";
import { navigate, showCurrentPage } from "./router.mjs";
import { setSidebarOpen } from "./sidebar.mjs";
import { getParam, onChange } from "./url_state.mjs";

const RETRY_MS = 250;

const failures = new Set();
const dismissedErrors = new Set();
let lastPoll = null;
let publishedRevision = null;
let publishedAt = 0;
let retryTimer = null;

const isActive = ({ state }) => state === "queued" || state === "running";

function isResultVisible({ state, view }) {
  if (view.route) return document.querySelector(`#${view.route} [data-view=agent]`)?.value === view.agent;
  if (state !== "done" || !document.getElementById("explore") || view.env !== getParam("env")) return false;
  return !view.map || getParam("map", view.map) === view.map;
}

function listTrayEntries() {
  const errors = [...new Set([...(lastPoll?.loadErrors ?? []), ...failures])]
    .filter((message) => !dismissedErrors.has(message))
    .map((message) => ({ id: message, title: "Something is wrong", message, state: "failed", view: {} }));
  const jobs = (lastPoll?.jobs ?? []).filter((job) => !isResultVisible(job) && !hasRowInPage(job));
  return [...jobs, ...errors];
}

function hasRowInPage(job) {
  return isActive(job) && Boolean(document.querySelector(`[data-job-progress="${job.id}"]`)?.offsetParent);
}

function setProgress(progressBar, job) {
  if (job.progress) progressBar.value = job.progress;
  else progressBar.removeAttribute("value");
}

function renderRowsInPage() {
  for (const row of queryAll("[data-job-progress]")) {
    const job = lastPoll?.jobs.find(({ id }) => id === row.dataset.jobProgress);
    if (!job) continue;
    row.querySelector(".live").textContent = job.message;
    setProgress(row.querySelector("progress"), job);
  }
}

function createRow(tray, jobId) {
  const row = createElement("div", "job", tray);
  row.dataset.job = jobId;
  for (const tag of ["strong", "button", "p", "progress"])
    createElement(tag, tag === "button" ? "link" : "", row);
  return row;
}

// Rows are updated in place, so that a button is not replaced between pointerdown and pointerup.
function renderTray() {
  renderRowsInPage();
  const jobs = listTrayEntries();
  const tray = document.getElementById("job-tray");
  for (const row of [...tray.children]) if (!jobs.some((job) => job.id === row.dataset.job)) row.remove();
  for (const job of jobs) {
    const row = [...tray.children].find((child) => child.dataset.job === job.id) ?? createRow(tray, job.id);
    const [title, button, message, progressBar] = row.children;
    row.dataset.state = job.state;
    Object.assign(title, { textContent: job.title, title: job.title });
    message.textContent = job.message;
    button.textContent = isActive(job) ? "Cancel" : job.view.env ? "Open" : "Dismiss";
    button.dataset.jobButton = job.id;
    setProgress(progressBar, job);
  }
}

// A page's own rows replace those of the tray, and appear or disappear between polls.
onChange(() => lastPoll?.jobs.length && renderTray());

onClick("jobButton", (id) => {
  const job = lastPoll?.jobs.find((candidate) => candidate.id === id);
  if (!job) {
    if (!failures.delete(id)) dismissedErrors.add(id);
    renderTray();
    return;
  }
  sendRequest("job-request", { verb: isActive(job) ? "cancel" : "dismiss", id });
  if (!job.view.env) return;
  setSidebarOpen(false);
  const { route = "explore", ...params } = job.view;
  navigate(`${route}?${new URLSearchParams(params)}`);
});

function publishRevision() {
  clearTimeout(retryTimer);
  if (lastPoll.revision === publishedRevision) return;
  // A redraw would replace a card that is being typed in, and a recording changes the revision constantly.
  const isTyping = document.activeElement?.matches(".card-more input, .card-more textarea");
  if (isTyping || Date.now() - publishedAt < lastPoll.minRedrawIntervalMs) {
    retryTimer = setTimeout(publishRevision, RETRY_MS);
    return;
  }
  publishedAt = Date.now();
  publishedRevision = lastPoll.revision;
  setProps("revision", { data: publishedRevision });
}

export function showFailure(message) {
  if (message) failures.add(message);
  renderTray();
}

/** @param pageRevision The workspace's revision at the time when the server rendered the page. */
export function handlePoll(poll, pageRevision) {
  if (!poll) return;
  const wasEmpty = lastPoll ? lastPoll.empty : Boolean(document.getElementById("welcome"));
  // The first poll may return long after the page. If it returns first, the page will be at least as new.
  if (!lastPoll && !poll.jobs.length) publishedRevision = pageRevision ?? poll.revision;
  if (lastPoll && poll.logRevision !== lastPoll.logRevision)
    setProps("log-revision", { data: poll.logRevision });
  lastPoll = poll;
  renderTray();
  document.body.classList.toggle("recording", poll.recording);
  // A page with its own empty state needs no new layout, which would clear its form.
  const handlesEmpty = document.querySelector("#page > [data-handles-empty]");
  if (wasEmpty !== poll.empty && !handlesEmpty) showCurrentPage({ force: true });
  publishRevision();
}
