// Draws one chart on two canvases: its axes and lines below, and the hover and the selection above.
import { clamp } from "../core/math.mjs";
import { getCheckpointValue, getConnectedPoints } from "./lines.mjs";
import { createScale, formatTick } from "./scales.mjs";

const MARGIN = { left: 52, right: 14, top: 10, bottom: 24 };
// With more, the runs behind the bands and the marks on the lines would hide the lines.
const MAX_DETAILED_RUN_COUNT = 24;
const MAX_DETAILED_BAND_COUNT = 6;
// A line whose vertical length exceeds the width by this factor is noisy. It is drawn 1 px wide, which keeps
// it legible and avoids the slow rasterisation of wide strokes without a GPU.
const NOISY_LENGTH_RATIO = 4;
const MIN_MARK_SPACING_PIXELS = 7;
// Coordinates far outside a canvas lose precision.
const MAX_PIXEL = 1e6;

/** Return the theme's colours and font. */
export function readTheme() {
  const style = getComputedStyle(document.body);
  const [panel, line, muted, text] = ["panel", "line", "muted", "text"].map((name) =>
    style.getPropertyValue(`--${name}`),
  );
  return { panel, line, muted, text, font: `10.5px ${style.fontFamily}` };
}

/** Whether a chart draws its runs, and not only its groups. */
export const drawsRuns = ({ bands, curves }) => !bands.length || curves.length <= MAX_DETAILED_RUN_COUNT;

function clearCanvas(canvas, { width, height }) {
  const [columnCount, rowCount] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== columnCount || canvas.height !== rowCount) {
    Object.assign(canvas, { width: columnCount, height: rowCount });
  }
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.lineJoin = "bevel";
  return context;
}

/** Return the range of the values that are drawn within `stepRange`, and whether a log scale omits any. */
function findValueRange(chart, [firstStep, lastStep], isLog) {
  let [low, high, hasOmittedValues] = [Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY, false];
  for (const line of [...chart.bands, ...(drawsRuns(chart) ? chart.curves : [])]) {
    const { steps } = line;
    const rawValues = chart.bands.length ? null : line.rawValues;
    for (const values of [line.values, rawValues, line.low, line.high].filter(Boolean)) {
      for (let index = 0; index < steps.length; index++) {
        const value = values[index];
        if (!Number.isFinite(value) || steps[index + 1] < firstStep || steps[index - 1] > lastStep) continue;
        if (isLog && value <= 0) hasOmittedValues = true;
        else [low, high] = [Math.min(low, value), Math.max(high, value)];
      }
    }
  }
  // A constant 0 or 1 is usually a rate, which never leaves that range.
  if (!isLog && low === high && (low === 0 || low === 1)) [low, high] = [0, 1];
  return { range: low <= high ? [low, high] : [1, 1], hasValues: low <= high, hasOmittedValues };
}

/** Return the scales and the plot area of `chart` on a canvas of the given size. */
export function createAxes(chart, { width, height }, stepRange, isLog) {
  const box = {
    left: MARGIN.left,
    right: width - MARGIN.right,
    top: MARGIN.top,
    bottom: height - MARGIN.bottom,
  };
  const { range, ...flags } = findValueRange(chart, stepRange, isLog);
  return {
    ...box,
    width,
    ...flags,
    height,
    x: createScale(stepRange, [box.left, box.right], { padding: 0.01, minInterval: 1 }),
    y: createScale(range, [box.bottom, box.top], { padding: 0.05, isLog }),
  };
}

function drawGrid(context, axes, theme) {
  Object.assign(context, { font: theme.font, textAlign: "right", textBaseline: "middle" });
  for (const tick of axes.hasValues ? axes.y.listTicks(21) : []) {
    const y = Math.round(axes.y.toPixel(tick));
    Object.assign(context, { fillStyle: theme.line, globalAlpha: 0.7 });
    context.fillRect(axes.left, y, axes.right - axes.left, 1);
    Object.assign(context, { fillStyle: theme.muted, globalAlpha: 1 });
    context.fillText(formatTick(tick), axes.left - 7, y, axes.left - 9);
  }
  Object.assign(context, { textAlign: "center", fillStyle: theme.muted });
  for (const tick of axes.x.listTicks(54)) {
    const x = Math.round(axes.x.toPixel(tick));
    context.fillRect(x, axes.bottom, 1, 3);
    context.fillText(formatTick(tick), x, axes.bottom + 12);
  }
  context.fillRect(axes.left, axes.bottom, axes.right - axes.left, 0.6);
  Object.assign(context, { textAlign: "right", globalAlpha: 0.8 });
  context.fillText("Step", axes.left - 16, axes.bottom + 12);
}

function clipToPlotArea(context, { left, right, top, bottom }) {
  context.beginPath();
  context.rect(left - 3, top - MARGIN.top, right - left + 6, bottom - top + MARGIN.top);
  context.clip();
}

const getPixelX = (axes, step) => clamp(axes.x.toPixel(step), -MAX_PIXEL, MAX_PIXEL);

/** Stroke the points up to each gap, and the segments that `isDrawn(endIndex)`. An isolated point is a dot. */
function strokeLine(context, axes, steps, values, style, isDrawn = () => true) {
  Object.assign(context, style, { fillStyle: style.strokeStyle });
  const ys = values.map(axes.y.toPixel);
  const verticalLength = ys.reduce((sum, y, index) => sum + (Math.abs(y - ys[index - 1]) || 0), 0);
  if (verticalLength > NOISY_LENGTH_RATIO * axes.width) context.lineWidth = 1;
  context.beginPath();
  for (let index = 0; index < steps.length; index++) {
    if (Number.isNaN(ys[index])) continue;
    const x = getPixelX(axes, steps[index]);
    const isConnected = Number.isFinite(ys[index - 1]);
    if (isConnected && isDrawn(index)) context.lineTo(x, ys[index]);
    else context.moveTo(x, ys[index]);
    if (!isConnected && !Number.isFinite(ys[index + 1])) context.fillRect(x - 1.5, ys[index] - 1.5, 3, 3);
  }
  context.stroke();
}

function fillBand(context, axes, { steps, low, high, colour }, globalAlpha) {
  // On a log scale, a band that reaches 0 extends to the axis.
  const getY = (value) => axes.y.toPixel(value) || axes.bottom;
  Object.assign(context, { fillStyle: colour, globalAlpha });
  context.beginPath();
  for (let start = 0, end = 0; start < steps.length; start = ++end) {
    for (; Number.isFinite(high[end]); end++) {
      context[end === start ? "moveTo" : "lineTo"](getPixelX(axes, steps[end]), getY(high[end]));
    }
    for (let index = end - 1; index >= start; index--) {
      context.lineTo(getPixelX(axes, steps[index]), getY(low[index]));
    }
  }
  context.fill();
}

/** Stroke a group's mean. It is dashed where some of the group's runs have no value. */
function strokeMean(context, axes, { steps, values, runCounts, runCount, colour }, lineWidth) {
  const style = { strokeStyle: colour, globalAlpha: 1, lineWidth };
  const isComplete = (index) => runCounts[index] === runCount && runCounts[index - 1] === runCount;
  strokeLine(context, axes, steps, values, style, isComplete);
  context.setLineDash([4, 3]);
  strokeLine(context, axes, steps, values, style, (index) => !isComplete(index));
  context.setLineDash([]);
}

function drawCircle(context, x, y, radius, style) {
  Object.assign(context, style).beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  context.fill();
  context.stroke();
}

function drawMarks(context, axes, curve, theme, { radius, globalAlpha }) {
  const style = { fillStyle: theme.panel, strokeStyle: curve.colour, lineWidth: 1.25, globalAlpha };
  let previousX = Number.NEGATIVE_INFINITY;
  for (const checkpoint of curve.run.checkpoints) {
    const x = axes.x.toPixel(checkpoint[1] ?? Number.NaN);
    if (!(x === previousX || x - previousX >= MIN_MARK_SPACING_PIXELS)) continue;
    drawCircle(context, x, axes.y.toPixel(getCheckpointValue(curve, checkpoint)), radius, style);
    previousX = x;
  }
}

/** Draw a tick on the step axis for each step at which any run has a checkpoint. */
function drawCheckpointTicks(context, { curves }, axes, theme) {
  const steps = curves.flatMap(({ run }) => run.checkpoints.map(([, step]) => step));
  const columns = steps.filter((step) => step !== null).map((step) => Math.round(axes.x.toPixel(step)));
  Object.assign(context, { fillStyle: theme.muted, globalAlpha: 0.7 });
  for (const x of new Set(columns)) context.fillRect(x - 1, axes.bottom - 5, 2, 5);
}

function drawNonFiniteMarks(context, axes, { nonFiniteSteps, colour }) {
  Object.assign(context, { fillStyle: colour, globalAlpha: 1 }).beginPath();
  for (const x of nonFiniteSteps.map(axes.x.toPixel)) {
    context.moveTo(x, 2);
    context.lineTo(x + 4, 9);
    context.lineTo(x - 4, 9);
  }
  context.fill();
}

export function drawChart(canvas, chart, axes, theme) {
  const context = clearCanvas(canvas, axes);
  const { curves, bands } = chart;
  if (!curves.length) return;
  drawGrid(context, axes, theme);
  clipToPlotArea(context, axes);
  const isDetailed = curves.length <= MAX_DETAILED_RUN_COUNT;
  for (const band of bands)
    fillBand(context, axes, band, bands.length > MAX_DETAILED_BAND_COUNT ? 0.07 : 0.15);
  for (const curve of drawsRuns(chart) ? curves : []) {
    const { rawValues, colour } = curve;
    const { steps, values } = getConnectedPoints(curve);
    const style = { strokeStyle: colour, lineWidth: 1, globalAlpha: bands.length ? 0.35 : 0.2 };
    if (rawValues && !bands.length) strokeLine(context, axes, steps, rawValues, style);
    if (!bands.length) Object.assign(style, { globalAlpha: 1, lineWidth: isDetailed ? 1.5 : 1 });
    strokeLine(context, axes, steps, values, style);
  }
  const hasSpread = bands.some(({ runCount }) => runCount > 1);
  const markStyle = hasSpread ? { radius: 2, globalAlpha: 0.75 } : { radius: 3, globalAlpha: 1 };
  for (const band of bands)
    strokeMean(context, axes, band, bands.length > MAX_DETAILED_BAND_COUNT ? 1 : 2.25);
  if (isDetailed) for (const curve of curves) drawMarks(context, axes, curve, theme, markStyle);
  else drawCheckpointTicks(context, chart, axes, theme);
  for (const curve of curves) drawNonFiniteMarks(context, axes, curve);
}

/**
 * Draw what changes with the pointer and the selection.
 *
 * @param highlights Each has a `run`, and optionally a `checkpoint` and whether it `isSelected`.
 * @param cursorStep The hovered step, or null.
 * @param dragSteps The two steps of a drag that is in progress, or null.
 */
export function drawOverlay(canvas, chart, axes, theme, { highlights, cursorStep, dragSteps }) {
  const context = clearCanvas(canvas, axes);
  if (!chart.curves.length) return;
  clipToPlotArea(context, axes);
  const fillColumn = (x, width, style) =>
    Object.assign(context, style).fillRect(x, axes.top, width, axes.bottom - axes.top);
  if (dragSteps) {
    const [start, end] = dragSteps.map(axes.x.toPixel);
    fillColumn(start, end - start, { fillStyle: theme.muted, globalAlpha: 0.2 });
  } else if (cursorStep !== null) {
    fillColumn(Math.round(axes.x.toPixel(cursorStep)), 1, { fillStyle: theme.muted, globalAlpha: 0.6 });
  }
  for (const { run, checkpoint, isSelected } of highlights) {
    const step = checkpoint?.[1] ?? null;
    const curve = chart.curves.find((candidate) => candidate.run === run);
    const x = axes.x.toPixel(step);
    if (isSelected && step !== null)
      fillColumn(Math.round(x), 1, { fillStyle: theme.text, globalAlpha: 0.55 });
    if (!curve) continue;
    const style = {
      strokeStyle: curve.colour,
      lineWidth: isSelected || chart.bands.length ? 1 : 2.5,
      globalAlpha: 1,
    };
    const { steps, values } = getConnectedPoints(curve);
    strokeLine(context, axes, steps, values, style);
    drawMarks(context, axes, curve, theme, { radius: 3, globalAlpha: 1 });
    if (step === null) continue;
    const ringStyle = {
      fillStyle: curve.colour,
      strokeStyle: isSelected ? theme.text : theme.panel,
      lineWidth: 2,
    };
    drawCircle(context, x, axes.y.toPixel(getCheckpointValue(curve, checkpoint)), 5, ringStyle);
  }
}
