// The charts of the Curves tab. They share the step axis, its zoom, the hover and the selection.
import { appendIconButton, appendText, createElement } from "../core/dom.mjs";
import { clamp, sortNumbers } from "../core/math.mjs";
import { getParam, getParamList, onChange, setParams } from "../core/url_state.mjs";
import { showEpisodeTracks } from "../player/episode_tracks.mjs";
import { setPlaying } from "../player/player.mjs";
import { createAxes, drawChart, drawOverlay, readTheme } from "./chart_drawing.mjs";
import { pickRun, showTooltip } from "./chart_hover.mjs";
import { decodeLine } from "./lines.mjs";
import { updateToolbar } from "./toolbar.mjs";

const MIN_DRAG_PIXELS = 5;
// The step axis starts at 0, unless that would leave more than this fraction of it empty.
const MAX_EMPTY_FRACTION = 0.3;

// By metric name: the chart's elements, its data and its axes.
const views = new Map();
const resizeObserver = new ResizeObserver(() => drawCharts());
let container = null;
let runs = {};
let extent = [0, 1];
let theme = null;
let hover = null;
let drag = null;
let shouldPlay = false;

export const getChartAxes = (name) => views.get(name)?.axes;

function getStepRange() {
  const [first, last, ...rest] = getParam("steps", "").replace(/[[\]]/g, "").split(",").map(Number);
  return -1e19 < first && first < last && last < 1e19 && !rest.length ? [first, last] : extent;
}

function listSelections() {
  const agentIds = getParam("checkpoint") ? [getParam("baseline"), getParam("checkpoint")] : [];
  return Object.values(runs).flatMap((run) =>
    run.checkpoints
      .filter(([id]) => agentIds.includes(id))
      .map((checkpoint) => ({ run, checkpoint, isSelected: true })),
  );
}

function drawOverlays() {
  const state = {
    highlights: [...listSelections(), ...(hover ? [hover] : [])],
    cursorStep: hover?.cursorStep ?? null,
    dragSteps: drag?.steps ?? null,
  };
  for (const { overlay, chart, axes } of views.values())
    if (axes) drawOverlay(overlay, chart, axes, theme, state);
}

/** Draw each chart whose data, size, scales or theme have changed. */
function drawCharts() {
  if (!container?.checkVisibility()) return;
  theme = readTheme();
  const sizes = [...views.values()].map(({ stage }) => ({
    width: stage.clientWidth,
    height: stage.clientHeight,
  }));
  for (const [index, view] of [...views.values()].entries()) {
    const { chart } = view;
    const settings = [sizes[index], getStepRange(), getParamList("log").includes(chart.name)];
    const key = JSON.stringify([settings, theme, devicePixelRatio]);
    if (view.drawnKey === key) continue;
    Object.assign(view, { drawnKey: key, axes: createAxes(chart, ...settings) });
    drawChart(view.canvas, chart, view.axes, theme);
    view.message.textContent =
      chart.message || (view.axes.hasValues ? "" : "No values to draw at these steps.");
    view.logButton.ariaPressed = settings[2];
    view.note.textContent = [
      chart.kind === "recorded" && "recorded",
      chart.hasSeveralConditions && "the groups' conditions differ",
      chart.curves.some(({ nonFiniteSteps }) => nonFiniteSteps.length) && "▲ NaN or infinite",
      view.axes.hasOmittedValues && "values ≤ 0 omitted",
    ]
      .filter(Boolean)
      .join(" · ");
  }
  drawOverlays();
}
onChange(drawCharts);

function getPointerPosition({ stage, axes }, { clientX, clientY }) {
  const { left, top } = stage.getBoundingClientRect();
  return [clamp(clientX - left, axes.left, axes.right), clientY - top];
}

function handlePointerMove(view, event) {
  const [x, y] = getPointerPosition(view, event);
  if (drag && (drag.steps || Math.abs(x - drag.startX) >= MIN_DRAG_PIXELS)) {
    drag.steps = sortNumbers([drag.startX, x].map(view.axes.x.toValue));
    clearHover(view);
    return;
  }
  const target = pickRun(view.chart, view.axes, x, y);
  hover = { run: target.curve.run, checkpoint: target.checkpoint, cursorStep: target.step };
  showTooltip(view.tooltip, target, event);
  drawOverlays();
}

function handlePointerUp(view, event) {
  if (!drag) return;
  const { steps } = drag;
  drag = null;
  if (steps) {
    setParams({ steps: JSON.stringify([Math.floor(steps[0]), Math.floor(steps[1]) + 1]) });
    return;
  }
  const [agentId] = pickRun(view.chart, view.axes, ...getPointerPosition(view, event)).checkpoint;
  selectCheckpoint(agentId, event);
}

/** Select a checkpoint and play it. If `event` has the Shift key, select it as the baseline. */
export function selectCheckpoint(agentId, { shiftKey }) {
  const key = shiftKey && getParam("checkpoint") ? "baseline" : "checkpoint";
  const canPlay = !matchMedia("(prefers-reduced-motion: reduce)").matches;
  const isSelected = getParam(key) === agentId;
  shouldPlay = canPlay && !isSelected;
  setPlaying(canPlay && isSelected);
  setParams({ [key]: agentId, episode: null, t: null });
}

function clearHover(view) {
  view.tooltip.hidden = true;
  hover = null;
  drawOverlays();
}

/** Emphasise the run with the id `runId` in every chart, or none if it is not shown. */
export function highlightRun(runId) {
  if (hover?.run === runs[runId]) return;
  hover = runs[runId] ? { run: runs[runId] } : null;
  drawOverlays();
}

function bindPointer(view) {
  const listeners = {
    pointerdown(event) {
      if (event.button) return;
      drag = { startX: getPointerPosition(view, event)[0], steps: null };
      view.overlay.setPointerCapture(event.pointerId);
    },
    pointermove: (event) => handlePointerMove(view, event),
    pointerup: (event) => handlePointerUp(view, event),
    pointerleave: () => clearHover(view),
    pointercancel() {
      drag = null;
    },
  };
  for (const [type, listener] of Object.entries(listeners)) {
    view.overlay.addEventListener(type, (event) => view.chart.curves.length && listener(event));
  }
}

function createView({ name, title }) {
  const panel = createElement("section", "panel chart");
  panel.dataset.metric = name;
  const header = createElement("header", "", panel);
  appendText(header, "h2", title).title = title;
  const note = createElement("span", "hint grow", header);
  const logButton = Object.assign(appendText(header, "button", "log", "toggle"), {
    title: "Logarithmic y axis",
  });
  logButton.dataset.toggle = JSON.stringify({ log: name });
  appendIconButton(header, "close", "Remove this chart").dataset.removeChart = name;
  const stage = createElement("div", "chart-stage", panel);
  const [canvas, overlay] = [createElement("canvas", "", stage), createElement("canvas", "", stage)];
  Object.assign(canvas, { role: "img", ariaLabel: `${title} by training step` });
  const message = createElement("p", "hint", stage);
  const tooltip = Object.assign(createElement("div", "chart-tooltip", stage), { hidden: true });
  const view = { panel, note, logButton, stage, canvas, overlay, message, tooltip };
  bindPointer(view);
  resizeObserver.observe(stage);
  return view;
}

function decodeChart(chart, groups) {
  const curves = chart.curves.map((curve) => {
    const run = runs[curve.run];
    return {
      ...decodeLine(curve),
      run,
      name: run.name,
      isRecorded: chart.kind === "recorded",
      colour: chart.bands.length ? groups[run.group].colour : run.colour,
    };
  });
  return {
    ...chart,
    curves,
    bands: chart.bands.map((band) => ({ ...decodeLine(band), ...groups[band.group] })),
  };
}

function findExtent(charts) {
  const steps = sortNumbers(charts.flatMap((chart) => chart.extent));
  const [first = 0, last = 1] = [steps[0], steps.at(-1)];
  return [first <= MAX_EMPTY_FRACTION * last || first === last ? Math.min(0, first) : first, last];
}

function removeView(view, name) {
  resizeObserver.unobserve(view.stage);
  view.panel.remove();
  views.delete(name);
}

/** Display the data of `build_curves_data` in app/pages/runs/curves.py. Charts that remain keep their elements. */
export function showCurves(data) {
  const root = document.getElementById("curves");
  if (!data || !root) return;
  root.dataset.empty = Boolean(data.isEmpty);
  if (data.isEmpty) return;
  const previousContainer = container;
  container = document.getElementById("charts");
  for (const [name, view] of views) {
    if (container !== previousContainer || !data.charts.some((chart) => chart.name === name))
      removeView(view, name);
  }
  [runs, extent, hover] = [data.runs, findExtent(data.charts), null];
  container.querySelector(":scope > p")?.remove();
  for (const [index, chart] of data.charts.entries()) {
    const view = views.get(chart.name) ?? createView(chart);
    views.set(chart.name, Object.assign(view, { chart: decodeChart(chart, data.groups), drawnKey: null }));
    if (container.children[index] !== view.panel)
      container.insertBefore(view.panel, container.children[index] ?? null);
  }
  if (!data.charts.length) {
    appendText(
      container,
      "p",
      "These runs have no logged scalars or rewards. Record a run's directory to import its logs.",
      "notice",
    );
  }
  updateToolbar(data);
  drawCharts();
  container.dataset.drawn = data.query;
}

export function showCheckpointTracks(data) {
  showEpisodeTracks(data);
  if (data && shouldPlay) setPlaying(true);
  shouldPlay = false;
}
