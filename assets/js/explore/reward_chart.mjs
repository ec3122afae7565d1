// Binds the reward chart and the time slider to the URL state and the cursor.
import { onClick } from "../core/controls.mjs";
import { sortNumbers } from "../core/math.mjs";
import { bindPlot, findPlot, getAxes } from "../core/plotly_helpers.mjs";
import { getParam, getParamList, onChange, setParams } from "../core/url_state.mjs";
import {
  clampTick,
  findTick,
  getLastTick,
  getStep,
  onStep,
  pauseAt,
  player,
  setTimeline,
  updateTimeSlider,
} from "../player/player.mjs";
import { drawRescueCurve } from "./rescue_curve.mjs";

const CHART_ID = "reward";

let previousEpisode = null;

const getDragMode = () => (["mark", "hide"].includes(getParam("drag")) ? "select" : "zoom");

export function updateRewardFigure(data) {
  if (!data) return window.dash_clientside.no_update;
  const { figure, ...timeline } = data;
  setTimeline(timeline, "explore");
  bindPlot(CHART_ID, bindEvents);
  return { data: figure.data, layout: { ...figure.layout, dragmode: getDragMode() } };
}

function toEpisodeAndStep(tick) {
  const { episode, t } = getStep(clampTick(tick));
  return [episode, t];
}

const formatWindow = (firstTick, lastTick) => JSON.stringify([firstTick, lastTick].map(toEpisodeAndStep));
const zoomToTicks = (first, last) => setParams({ window: formatWindow(first, Math.max(last, first + 2)) });
const addRange = (key, range) => setParams({ [key]: [...getParamList(key), JSON.stringify(range)] });

/** Return the bounds of a box selection on `axis`. A bound within 1% of the axis's end is null: no limit. */
function getBounds(selectedRange, axis) {
  const [low, high] = axis.range;
  const [lower, upper] = sortNumbers(selectedRange || [low, high]);
  const margin = (high - low) / 100;
  return [lower > low + margin ? lower : null, upper < high - margin ? upper : null];
}

function addSelectedRange(box) {
  const axes = getAxes(CHART_ID);
  const valueBounds = getBounds(box.y, axes.y).map((value) => value && Number(value.toPrecision(4)));
  const [firstTick, lastTick] = getBounds(box.x, axes.x);
  const [windowStart, windowEnd] = player.timeline.window;
  const coversTimeline =
    firstTick === null && lastTick === null && windowStart === 0 && windowEnd === getLastTick();
  const stepBounds = coversTimeline
    ? []
    : [firstTick ?? windowStart, lastTick ?? windowEnd].map(toEpisodeAndStep);
  addRange(getParam("drag"), [player.timeline.column, ...valueBounds, ...stepBounds]);
}

function handleRendered() {
  positionCursor();
  drawRescueCurve();
  document.getElementById("reward-stage").dataset.drawn = player.timeline?.query;
}

function bindEvents(plot) {
  plot.on("plotly_afterplot", handleRendered);
  plot.on("plotly_react", handleRendered);
  plot.on("plotly_relayout", (changes) => {
    if ("xaxis.range[0]" in changes) zoomToTicks(changes["xaxis.range[0]"], changes["xaxis.range[1]"]);
  });
  plot.on("plotly_doubleclick", () => setParams({ window: null }));
  plot.on("plotly_click", ({ points, event }) => {
    // A cell of the strip carries its first and last tick.
    const cellTicks = points?.[0]?.customdata;
    const { left } = plot.getBoundingClientRect();
    pauseAt(cellTicks ? cellTicks[0] : getAxes(CHART_ID).toData([event.clientX - left, 0])[0]);
    if (cellTicks) zoomToTicks(...cellTicks);
  });
  plot.on("plotly_selected", (event) => event?.range && addSelectedRange(event.range));
  handleRendered();
}

function positionCursor() {
  const line = document.getElementById("reward-cursor");
  const axes = getAxes(CHART_ID);
  if (!line || !axes || !player.displayedStep || !player.timeline) return;
  const tick = findTick(player.displayedStep.episode, player.displayedStep.t);
  const [windowStart, windowEnd] = player.timeline.window;
  updateTimeSlider(windowStart, windowEnd);
  line.hidden = tick === null || tick < windowStart || tick > windowEnd;
  line.style.transform = `translateX(${axes.toPixels([tick, 0])[0]}px)`;
  line.dataset.tick = tick;
}

onClick("range", (key, button) => {
  const form = button.closest("details");
  const getField = (name) => form.querySelector(`[name=${name}]`);
  const bounds = ["low", "high"].map(getField).map(({ value }) => (value === "" ? null : Number(value)));
  if (bounds.every((bound) => bound === null)) return getField("low").focus();
  addRange(key, [getField("column").value, ...(bounds.includes(null) ? bounds : sortNumbers(bounds))]);
  form.open = false;
});

// A zoomed chart follows the cursor to another episode.
onStep(({ episode, t, length, tick }) => {
  const [windowStart, windowEnd] = player.timeline.window;
  const isNewEpisode = previousEpisode && previousEpisode !== episode;
  previousEpisode = episode;
  if (isNewEpisode && (tick < windowStart || tick > windowEnd) && tick === player.tick) {
    setParams({ window: formatWindow(tick - t, tick - t + length - 1) }, { replace: true });
  }
  positionCursor();
});

onChange(() => {
  const plot = findPlot(CHART_ID);
  const dragmode = getDragMode();
  if (plot?.layout?.dragmode && plot.layout.dragmode !== dragmode) window.Plotly.relayout(plot, { dragmode });
});
