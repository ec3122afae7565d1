// The cursor and its playback. A timeline concatenates episodes, and a tick is a step's index in it.
import { createElement } from "../core/dom.mjs";
import { clamp } from "../core/math.mjs";
import { getParam, onChange, setParams } from "../core/url_state.mjs";
import { loadAttribution, loadStep, loadTrajectory, NO_DOWNLOAD } from "./step_loader.mjs";

const PREFETCHED_FRAME_COUNT = 15;
// Attributions queue for one worker, and a long queue would delay the frames.
const PREFETCHED_ATTRIBUTION_COUNT = 3;
const DEFAULT_STEPS_PER_SECOND = 30;
const MAX_FRAMES_PER_SECOND = 60;

export const player = {
  timeline: null,
  tick: 0,
  // Lags behind `tick` while that step loads.
  displayedStep: null,
  isPlaying: false,
  // What the server last sent for each visible pane.
  paneData: [],
};

const stepListeners = [];
const trackListeners = [];
let isLoading = false;
let animationId = null;

/** Call `listener(step)` when all data of a step has arrived. */
export const onStep = (listener) => stepListeners.push(listener);

/** Call `listener(tick, steps)` instead, for a timeline that plays several episodes side by side. */
export const onTrackSteps = (listener) => trackListeners.push(listener);

export const getLastTick = () => player.timeline.starts.at(-1) - 1;
export const clampTick = (tick) => clamp(Math.round(tick), 0, getLastTick());
export const getSpeed = () => Number(getParam("speed")) || DEFAULT_STEPS_PER_SECOND;

export function getStep(tick = player.tick) {
  const { starts, episodes } = player.timeline;
  const lastStarted = starts.findLastIndex((start, index) => start <= tick && index < episodes.length);
  const episodeIndex = Math.max(0, lastStarted);
  const start = starts[episodeIndex];
  return {
    episodeIndex,
    episode: episodes[episodeIndex],
    t: tick - start,
    length: starts[episodeIndex + 1] - start,
  };
}

/** Return the tick of step `t`, clamped to its episode, or null if the timeline lacks `episode`. */
export function findTick(episode, t) {
  const { starts, episodes } = player.timeline;
  const index = episodes.indexOf(episode);
  return index < 0 ? null : Math.min(starts[index] + Math.max(0, Math.floor(t) || 0), starts[index + 1] - 1);
}

/** Start the downloads for `tick`, and return one step for each episode that is displayed. */
export function requestSteps(tick, { withAttribution = true } = {}) {
  const { timeline, paneData } = player;
  if (timeline.tracks) {
    // An episode that has ended stays at its last step.
    return timeline.tracks.map((track) =>
      loadStep(timeline, { ...track, t: Math.min(tick, track.length - 1) }, track.hasFrames),
    );
  }
  const step = getStep(tick);
  const request = loadStep(timeline, step, timeline.hasFrames[step.episodeIndex]);
  const downloads = {
    ...request.downloads,
    trajectory: loadTrajectory(timeline.env, step, paneData[0]),
    attribution: getParam("explain") && withAttribution ? loadAttribution(step) : NO_DOWNLOAD,
    secondTrajectory: paneData[1]?.map ? loadTrajectory(timeline.env, step, paneData[1]) : NO_DOWNLOAD,
  };
  return [{ ...step, ...request, tick, embeddingIds: paneData.map((data) => data?.map), downloads }];
}

const listDownloads = (steps) => steps.flatMap(({ downloads }) => Object.values(downloads));
const areLoaded = (steps) => listDownloads(steps).every((download) => "value" in download);

// All views move together, after every download has arrived, so that they never show different steps.
function displaySteps(tick, steps) {
  const loadedSteps = steps.map(({ downloads, ...step }) => ({
    ...step,
    ...Object.fromEntries(Object.entries(downloads).map(([name, { value }]) => [name, value])),
  }));
  if (player.timeline.tracks) {
    for (const listener of trackListeners) listener(tick, loadedSteps);
    return;
  }
  [player.displayedStep] = loadedSteps;
  for (const listener of stepListeners) listener(player.displayedStep);
}

/** Display the cursor's step. Only one step loads at a time, so scrubbing skips the steps in between. */
export async function refreshStep() {
  const { timeline, tick } = player;
  if (isLoading || !timeline) return;
  const steps = requestSteps(tick);
  if (areLoaded(steps)) {
    displaySteps(tick, steps);
    return;
  }
  isLoading = true;
  const panel = document.getElementById(timeline.tracks ? "replay" : "detail-panel");
  panel?.classList.add("fetching");
  await Promise.all(listDownloads(steps).map(({ promise }) => promise));
  isLoading = false;
  panel?.classList.remove("fetching");
  if (!player.timeline) return;
  if (timeline === player.timeline && tick !== player.tick) displaySteps(tick, steps);
  refreshStep();
}

function seek(tick) {
  if (!player.timeline || tick === null) return;
  player.tick = clampTick(tick);
  const { episode, t } = getStep();
  setParams({ episode, t }, { replace: true });
  refreshStep();
}

export function pauseAt(tick) {
  setPlaying(false);
  seek(tick);
}

function readCursorFromUrl() {
  player.tick = findTick(getParam("episode"), Number(getParam("t"))) ?? player.timeline.initialTick;
  refreshStep();
}

/** Play `timeline` for as long as the page has the element `containerId`. */
export function setTimeline(timeline, containerId) {
  player.timeline = { ...timeline, containerId };
  readCursorFromUrl();
}

export function clearTimeline() {
  setPlaying(false);
  Object.assign(player, { timeline: null, displayedStep: null });
}

export function updateTimeSlider(min, max) {
  const container = document.getElementById("time-slider");
  if (!container.firstChild) {
    const input = Object.assign(createElement("input", "", container), { type: "range", ariaLabel: "Time" });
    input.addEventListener("input", () => pauseAt(Number(input.value)));
  }
  Object.assign(container.firstChild, { min, max, value: player.tick });
}

export function setPlaying(isPlaying) {
  player.isPlaying = isPlaying && Boolean(player.timeline);
  document.body.classList.toggle("playing", player.isPlaying);
  cancelAnimationFrame(animationId);
  if (!player.isPlaying) return;
  if (player.tick === getLastTick()) seek(player.tick - getStep().t);
  let dueTime = performance.now();
  animationId = requestAnimationFrame(function advanceCursor(now) {
    const speed = getSpeed();
    const stride = speed > MAX_FRAMES_PER_SECOND ? Math.round(speed / DEFAULT_STEPS_PER_SECOND) : 1;
    const intervalMs = (1000 * stride) / speed;
    const nextTick = clampTick(player.tick + stride);
    for (let offset = 1; offset <= PREFETCHED_FRAME_COUNT; offset++) {
      const withAttribution = offset <= PREFETCHED_ATTRIBUTION_COUNT;
      requestSteps(clampTick(player.tick + offset * stride), { withAttribution });
    }
    if (now >= dueTime - 2 && areLoaded(requestSteps(nextTick))) {
      dueTime = Math.max(dueTime + intervalMs, now - intervalMs);
      seek(nextTick);
      if (nextTick === getLastTick()) return setPlaying(false);
    }
    animationId = requestAnimationFrame(advanceCursor);
  });
}

onChange(() => {
  const explorePage = document.getElementById("explore");
  if (explorePage && !getParam("env") && document.body.dataset.page === "explore") {
    // Pin the environment. Otherwise the page would switch to the next one that is recorded.
    setParams({ env: explorePage.dataset.env }, { replace: true });
  } else if (player.timeline && document.getElementById(player.timeline.containerId)) readCursorFromUrl();
  else clearTimeline();
});
