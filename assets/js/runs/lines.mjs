// The lines of a chart, decoded from components/runs/curves.py, and searches along them. A line has the arrays
// `steps` and `values`, in logged order. A NaN value is a gap.
import { clamp } from "../core/math.mjs";

const ARRAY_KEYS = ["steps", "values", "rawValues", "low", "high", "runCounts"];

function decodeArray(text) {
  const binary = atob(text.replaceAll("-", "+").replaceAll("_", "/"));
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Float64Array(bytes.buffer);
}

export function decodeLine(line) {
  const entries = ARRAY_KEYS.filter((key) => line[key] != null).map((key) => [key, decodeArray(line[key])]);
  return { ...line, ...Object.fromEntries(entries) };
}

/** Return the points that a curve's line connects. Of a run's checkpoints at one step, that is the last. */
export function getConnectedPoints({ steps, values, isRecorded }) {
  if (!isRecorded) return { steps, values };
  const isLast = (_, index) => steps[index + 1] !== steps[index] || Number.isNaN(values[index + 1]);
  return { steps: steps.filter(isLast), values: values.filter(isLast) };
}

/** Return the value at `step`, of the latest pass if the run was resumed, or NaN if the line has none. */
function interpolateValue({ steps, values }, step) {
  for (let index = steps.length - 1; index >= 0; index--) {
    if (Number.isNaN(values[index])) continue;
    if (steps[index] === step) return values[index];
    if (steps[index - 1] < step && step < steps[index] && !Number.isNaN(values[index - 1])) {
      const fraction = (step - steps[index - 1]) / (steps[index] - steps[index - 1]);
      return values[index - 1] + fraction * (values[index] - values[index - 1]);
    }
  }
  return Number.NaN;
}

/** Return the index of the point whose step is nearest to `step`, the latest of several, or -1. */
export function findNearestIndex({ steps, values }, step) {
  let [nearestIndex, minDistance] = [-1, Number.POSITIVE_INFINITY];
  for (let index = 0; index < steps.length; index++) {
    const distance = Math.abs(steps[index] - step);
    if (distance <= minDistance && !Number.isNaN(values[index]))
      [nearestIndex, minDistance] = [index, distance];
  }
  return nearestIndex;
}

/** Return the distance in pixels from (x, y) to a line that is drawn on `axes`. */
export function measureDistance({ steps, values }, axes, x, y) {
  let minSquare = Number.POSITIVE_INFINITY;
  let [previousX, previousY] = [Number.NaN, Number.NaN];
  for (let index = 0; index < steps.length; index++) {
    const [pointX, pointY] = [axes.x.toPixel(steps[index]) - x, axes.y.toPixel(values[index]) - y];
    const [dx, dy] = Number.isNaN(previousY) ? [0, 0] : [previousX - pointX, previousY - pointY];
    const fraction = clamp(-(pointX * dx + pointY * dy) / (dx * dx + dy * dy) || 0, 0, 1);
    const square = (pointX + fraction * dx) ** 2 + (pointY + fraction * dy) ** 2;
    if (square < minSquare) minSquare = square;
    [previousX, previousY] = [pointX, pointY];
  }
  return Math.sqrt(minSquare);
}

/** Return the value of `curve` at a checkpoint of its run, which is [agent id, step], or NaN. */
export function getCheckpointValue(curve, checkpoint) {
  const [, step] = checkpoint;
  if (step === null) return Number.NaN;
  if (!curve.isRecorded) return interpolateValue(curve, step);
  // A recorded metric has a point for each checkpoint, and the final model may share another's step.
  const values = curve.values.filter((value, index) => curve.steps[index] === step && !Number.isNaN(value));
  const index = curve.run.checkpoints.filter(([, other]) => other === step).indexOf(checkpoint);
  return values[index] ?? values.at(-1) ?? Number.NaN;
}

/** Return the run's checkpoint nearest to `step`, then to `value`. If none has a step, its last one. */
export function findNearestCheckpoint(curve, step, value) {
  const keepNearest = (checkpoints, getDistance) => {
    const distances = checkpoints.map((checkpoint) => Math.abs(getDistance(checkpoint)));
    const minDistance = Math.min(...distances.filter(Number.isFinite));
    const nearest = checkpoints.filter((_, index) => distances[index] === minDistance);
    return nearest.length ? nearest : checkpoints;
  };
  const candidates = keepNearest(curve.run.checkpoints, ([, other]) => (other ?? Number.NaN) - step);
  return keepNearest(candidates, (checkpoint) => getCheckpointValue(curve, checkpoint) - value).at(-1);
}
