// Plays a feedback session. Each feedback event lists the steps that were displayed before it, with their
// times, and the server assigns the credit.
import { getMediaUrl } from "../core/config.mjs";
import { setProps } from "../core/dash.mjs";
import { createElement } from "../core/dom.mjs";
import { renderBars } from "../player/bar_chart.mjs";
import { renderImage } from "../player/image_canvas.mjs";
import { drawCreditWindow, getFeedbackColour, getSpanMs } from "./credit_window.mjs";
import { enqueueEvent, hasUnsentEvents, listUnsentKeys } from "./feedback_outbox.mjs";

const MAX_FRAMES_PER_SECOND = 30;
const MAX_FRAMES_PER_REQUEST = 8;
const MAX_EVENTS_PER_REQUEST = 50;
const MAX_CREDIT_CARDS = 12;
const EPISODE_PAUSE_MS = 700;
const RETRY_MS = 1500;
const SIMULATED_CREDIT_INTERVAL_MS = 400;
const CHART_UPDATE_DELAY_MS = 500;

const getElement = (id) => document.getElementById(id);

/** An error that the server reported, which a retry would not fix. */
class ServerError extends Error {}

async function postRequest(sessionId, request) {
  const options = {
    method: "POST",
    body: JSON.stringify(request),
    headers: { "Content-Type": "application/json" },
  };
  const response = await (await fetch(getMediaUrl(`session/${sessionId}`), options)).json();
  if (response.error) throw new ServerError(response.error);
  for (const frame of [...response.frames, response.current_frame].filter(Boolean)) {
    frame.image = Object.assign(new Image(), { src: frame.image_url });
    await frame.image.decode();
  }
  return response;
}

export class FeedbackSession {
  displayedFrames = [];
  feedbackMarkers = [];
  #isClosed = false;
  #isPlaying = false;
  #isFetching = false;
  #frameQueue = [];
  // The position in the session's journal up to which frames were fetched. null before the first response.
  #position = null;
  #nextFrameTime = 0;
  #latencyMs = 50;
  #simulatedCreditTime = 0;
  #pendingSync = Promise.resolve();
  #retryTimer = null;
  #chartTimer = null;

  constructor(container, setup) {
    this.container = container;
    this.id = setup.sessionId;
    this.actionNames = setup.actions;
    this.defaultSpeed = setup.defaultSpeed;
    // The shortest and longest delay, in seconds, between a step and the feedback that is credited to it.
    this.creditWindow = setup.window;
    this.#showStatus("Getting ready…");
    this.#syncEvents();
    requestAnimationFrame((now) => this.#animate(now));
  }

  get isOpen() {
    return !this.#isClosed && this.container.isConnected;
  }

  close() {
    this.#isClosed = true;
  }

  togglePlayback() {
    // Before the first response, the status keeps showing why the session has not opened.
    if (this.#position !== null) this.#setPlaying(!this.#isPlaying);
    if (this.#position === null || hasUnsentEvents(this.id)) this.#syncEvents();
  }

  /** @param value 1 for positive feedback, -1 for negative. */
  giveFeedback(value, time) {
    if (this.#position === null) return;
    const frames = this.displayedFrames;
    if (!frames.some(({ step }) => step !== null)) {
      this.#showStatus("There is no step to give feedback on yet. Space plays.");
      return;
    }
    // Each entry is a step, with the seconds since its display started and ended.
    const displayIntervals = frames
      .map(({ step, displayedAt }, index) => [
        step,
        (time - displayedAt) / 1000,
        Math.max(0, time - (frames[index + 1]?.displayedAt ?? time)) / 1000,
      ])
      .filter(([step, , secondsSinceEnd]) => step !== null && secondsSinceEnd < this.creditWindow[1]);
    this.#sendEvent({ value, shown: displayIntervals });
    this.feedbackMarkers.push({ value, time });
    const colour = getFeedbackColour(this.container, value);
    getElement("session-screen").animate(
      { boxShadow: [`inset 0 0 0 5px ${colour}`, "inset 0 0 0 5px transparent"] },
      350,
    );
  }

  // An undo shares the queue of the feedback events, so it reverts the right one however late it arrives.
  undoFeedback() {
    this.#sendEvent({ value: 0 });
  }

  async savePolicy() {
    if (this.#isPlaying) this.#setPlaying(false);
    await this.#syncEvents();
    if (this.isOpen && !hasUnsentEvents(this.id)) setProps("session-save", { data: Date.now() });
  }

  #showStatus(message) {
    if (this.isOpen) getElement("session-status").textContent = message;
  }

  #setPlaying(isPlaying, message = isPlaying ? "" : "Paused. Space plays.") {
    this.#isPlaying = isPlaying;
    this.container.classList.toggle("playing", isPlaying);
    this.#showStatus(message);
  }

  #handleError(error) {
    clearTimeout(this.#retryTimer);
    if (error instanceof ServerError) {
      this.#setPlaying(false, error.message);
      return;
    }
    this.#setPlaying(false, "The server does not answer. Your feedback is kept until it does.");
    this.#retryTimer = setTimeout(
      () => (this.isOpen || hasUnsentEvents(this.id)) && this.#syncEvents(),
      RETRY_MS,
    );
  }

  #sendEvent(event) {
    enqueueEvent(this.id, event);
    this.#syncEvents();
  }

  /** Send the unsent events after any earlier request has finished, and show the updated policy. */
  #syncEvents() {
    this.#pendingSync = this.#pendingSync
      .then(() => this.#postEvents())
      .catch((error) => this.#handleError(error));
    return this.#pendingSync;
  }

  async #postEvents() {
    const keys = listUnsentKeys(this.id).slice(0, MAX_EVENTS_PER_REQUEST);
    const events = keys.map((key) => JSON.parse(localStorage[key]));
    const response = await postRequest(this.id, {
      presses: events,
      displayed_step: this.displayedFrames.at(-1)?.step,
    });
    for (const key of keys) localStorage.removeItem(key);
    if (hasUnsentEvents(this.id)) this.#syncEvents();
    if (!this.isOpen) return;
    const isIdle = !this.#isPlaying && !this.#isFetching && !this.#frameQueue.length;
    if (this.#position === null) {
      this.#displayFrame(response.current_frame, performance.now());
      this.#position = response.step_count;
    } else if (isIdle && this.#position === response.step_count) {
      renderImage(getElement("session-frame"), response.current_frame.image);
    }
    if (!this.#isPlaying) this.#setPlaying(false);
    if (response.preferences) this.#renderPreferences(response.preferences);
    this.#renderCredit(response.last_feedback, response.feedback_summary, "Your last feedback");
  }

  #animate(now) {
    if (!this.isOpen) return;
    const speed = Number(this.container.querySelector("[data-view=pace]").value) || this.defaultSpeed;
    const stride = Math.ceil(speed / MAX_FRAMES_PER_SECOND);
    const intervalMs = (1000 * stride) / speed;
    if (this.#isPlaying && this.#frameQueue.length && now >= this.#nextFrameTime) {
      const frame = this.#frameQueue.shift();
      const startTime = now - this.#nextFrameTime > intervalMs ? now : this.#nextFrameTime;
      this.#nextFrameTime =
        startTime + Math.max(intervalMs, frame.is_episode_over && stride === 1 ? EPISODE_PAUSE_MS : 0);
      this.#displayFrame(frame, now);
    }
    // Request steps just in time, so that the policy selects each action with the latest feedback.
    const leadMs = 1.5 * this.#latencyMs + 20;
    const bufferedMs = Math.max(0, this.#nextFrameTime - now) + this.#frameQueue.length * intervalMs;
    if (this.#isPlaying && !this.#isFetching && bufferedMs < leadMs) {
      this.#fetchFrames(
        Math.min(MAX_FRAMES_PER_REQUEST, Math.ceil((1.3 * leadMs - bufferedMs) / intervalMs)),
        stride,
      );
    }
    this.feedbackMarkers = this.feedbackMarkers.filter(
      ({ time }) => now - time < getSpanMs(this.creditWindow),
    );
    drawCreditWindow(getElement("credit-window"), this, now);
    requestAnimationFrame((time) => this.#animate(time));
  }

  async #fetchFrames(frameCount, stride) {
    const startTime = performance.now();
    this.#isFetching = true;
    try {
      const response = await postRequest(this.id, { step_count: this.#position, frames: frameCount, stride });
      this.#latencyMs += 0.3 * (Math.min(400, performance.now() - startTime) - this.#latencyMs);
      this.#position = response.step_count;
      this.#frameQueue.push(
        ...response.frames.map((frame) => ({ ...frame, feedbackSummary: response.feedback_summary })),
      );
      if (response.is_stale && this.isOpen) {
        this.#frameQueue = [];
        this.#displayFrame(response.current_frame, performance.now());
        this.#setPlaying(false, "This session continued in another window. Space resumes it from there.");
      }
    } catch (error) {
      this.#handleError(error);
    }
    this.#isFetching = false;
  }

  #displayFrame(frame, now) {
    renderImage(getElement("session-frame"), frame.image);
    const frames = this.displayedFrames;
    frames.push({ step: frame.step, displayedAt: now, image: frame.image });
    const maxAgeMs = 1000 * (this.creditWindow[1] + 2);
    while (frames.length > MAX_CREDIT_CARDS && now - frames[1].displayedAt > maxAgeMs) frames.shift();
    getElement("session-caption").textContent = frame.caption;
    this.container.dataset.step = frame.step;
    this.#renderPreferences(frame.preferences);
    const simulatedFeedback = frame.simulated_feedback;
    if (simulatedFeedback) this.feedbackMarkers.push({ value: simulatedFeedback.value, time: now });
    if (simulatedFeedback && now - this.#simulatedCreditTime > SIMULATED_CREDIT_INTERVAL_MS) {
      this.#simulatedCreditTime = now;
      this.#renderCredit(simulatedFeedback, frame.feedbackSummary, "The last simulated feedback");
    }
    if (frame.is_episode_over) this.#scheduleChartUpdate();
  }

  #scheduleChartUpdate() {
    this.#chartTimer ??= setTimeout(() => {
      this.#chartTimer = null;
      setProps("session-update", { data: Date.now() });
    }, CHART_UPDATE_DELAY_MS);
  }

  #renderPreferences({ bars, action: actionIndex }) {
    const row = bars.map(([start, end, text], index) => [
      100 * Math.min(start, end),
      100 * Math.abs(end - start),
      null,
      text,
      index === actionIndex,
    ]);
    renderBars(getElement("session-bars"), { kind: "preferences", labels: this.actionNames, rows: [row] }, 0);
  }

  /** Show the steps that got the most credit for `feedback`, in the order in which they were played. */
  #renderCredit(feedback, summary, subject) {
    const description =
      feedback &&
      `${subject} (${feedback.value > 0 ? "good" : "bad"}) was credited to${feedback.steps.length ? ":" : " no step."}`;
    getElement("session-summary").textContent = `${summary}. ${description ?? ""}`;
    const container = getElement("session-credits");
    if (container.dataset.key === (feedback?.key ?? "")) return;
    container.dataset.key = feedback?.key ?? "";
    container.replaceChildren();
    const credits = (feedback?.steps ?? [])
      .map(([step, action, weight, weightText]) => ({ step, action, weight, weightText }))
      .sort((a, b) => b.weight - a.weight)
      .slice(0, MAX_CREDIT_CARDS)
      .sort((a, b) => a.step - b.step);
    for (const { step, action, weightText } of credits) {
      const card = createElement("figure", "", container);
      const frame = this.displayedFrames.find((candidate) => candidate.step === step);
      if (frame) card.append(frame.image.cloneNode());
      createElement("b", "", card).textContent = action;
      createElement("small", "", card).textContent = weightText;
      card.dataset.step = step;
    }
  }
}
