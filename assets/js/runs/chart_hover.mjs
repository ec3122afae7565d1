// Finds the run and the checkpoint under the pointer, and fills the chart's tooltip.
import { appendText, createElement } from "../core/dom.mjs";
import { drawsRuns } from "./chart_drawing.mjs";
import { findNearestCheckpoint, findNearestIndex, getCheckpointValue, measureDistance } from "./lines.mjs";
import { formatStep, formatValue } from "./scales.mjs";
import { createSwatch } from "./visibility.mjs";

const MAX_TOOLTIP_ROWS = 7;
const TOOLTIP_OFFSET_PIXELS = 14;

function sortByDistance(lines, axes, x, y) {
  const distances = new Map(lines.map((line) => [line, measureDistance(line, axes, x, y)]));
  return lines.toSorted((first, second) => distances.get(first) - distances.get(second) || 0);
}

/** Return what the pixel (x, y) points at. On a group's mean, that is the nearest of the group's runs. */
export function pickRun(chart, axes, x, y) {
  const lines = sortByDistance([...chart.bands, ...(drawsRuns(chart) ? chart.curves : [])], axes, x, y);
  const members = chart.curves.filter(({ run }) => run.group === lines[0].group);
  const curve = lines[0].run ? lines[0] : sortByDistance(members, axes, x, y)[0];
  const step = axes.x.toValue(x);
  const otherLines = lines.filter((line) => line !== curve && !(chart.bands.length && line.run));
  return { curve, step, otherLines, checkpoint: findNearestCheckpoint(curve, step, axes.y.toValue(y)) };
}

function appendRow(table, line, index) {
  const { run, colour, name, values, rawValues, low, high, runCounts, runCount } = line;
  const row = table.insertRow();
  row.insertCell().append(createSwatch(colour), name);
  appendText(row, "td", index < 0 ? "NaN" : formatValue(values[index]));
  if (index < 0) return;
  const countText = run || runCounts[index] === runCount ? "" : `, ${runCounts[index]} of ${runCount} runs`;
  const note = run
    ? rawValues && `raw ${formatValue(rawValues[index])}`
    : `${formatValue(low[index])} to ${formatValue(high[index])}${countText}`;
  appendText(row, "td", note ?? "");
}

/** Fill `tooltip` for the result of `pickRun`, and position it beside the pointer's `event`. */
export function showTooltip(tooltip, { curve, step, otherLines, checkpoint }, { clientX, clientY }) {
  const checkpointValue = curve.isRecorded ? getCheckpointValue(curve, checkpoint) : Number.NaN;
  const checkpointIndex = curve.values.findIndex(
    (value, index) => value === checkpointValue && curve.steps[index] === checkpoint[1],
  );
  const index = checkpointIndex < 0 ? findNearestIndex(curve, step) : checkpointIndex;
  const pointStep = index < 0 ? step : curve.steps[index];
  tooltip.replaceChildren();
  appendText(tooltip, "b", `Step ${formatStep(pointStep)}`);
  const table = createElement("table", "", tooltip);
  appendRow(table, curve, index);
  const spanningLines = otherLines.filter(
    ({ steps }) => steps.some((other) => other <= pointStep) && steps.some((other) => other >= pointStep),
  );
  const rows = spanningLines
    .slice(0, MAX_TOOLTIP_ROWS)
    .map((line) => [line, findNearestIndex(line, pointStep)]);
  rows.sort(([first, i], [second, j]) => second.values[j] - first.values[i] || 0);
  for (const row of rows) appendRow(table, ...row);
  const target = checkpoint[1] === null ? "its last checkpoint" : `step ${formatStep(checkpoint[1])}`;
  appendText(tooltip, "small", `Click to replay ${target}`);
  tooltip.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const fitsRight = clientX + TOOLTIP_OFFSET_PIXELS + width < innerWidth;
  const left = fitsRight ? clientX + TOOLTIP_OFFSET_PIXELS : clientX - TOOLTIP_OFFSET_PIXELS - width;
  tooltip.style.translate = `${left}px ${Math.min(clientY + TOOLTIP_OFFSET_PIXELS, innerHeight - height - 4)}px`;
}
