// Turns a drag on a chart of the Outcomes page into a filter. A chart's `data-brush` holds its variable and
// axes. A fan chart has a `stride`, and is brushed vertically in one bin of `width` steps. A histogram is
// brushed horizontally.
import { createElement } from "../core/dom.mjs";
import { onKey } from "../core/keyboard.mjs";
import { clamp, sortNumbers } from "../core/math.mjs";
import { getParamList, setParams } from "../core/url_state.mjs";

const UNBOUNDED = 1e30; // As in app/pages/outcomes/charts.py.
const MIN_DRAG_PIXELS = 4;

const getValueRange = (chart) => (chart.stride ? chart.y : chart.x);

/** Return the first step of a fan chart's bin at `timeFraction`, or a histogram's time. */
function getTimeStep({ t, stride, width, x }, timeFraction) {
  return stride ? Math.floor((clamp(timeFraction, 0, 1) * x[1] + stride / 2) / width) * width : t;
}

const matchesFilter = (json, variable, t) =>
  json.startsWith(`${JSON.stringify([variable, t]).slice(0, -1)},`);

/** Replace the chart's filter. `timeFraction` and `boundFractions` are fractions of its axes. */
function setFilter(chart, timeFraction, boundFractions) {
  const [low, high] = getValueRange(chart);
  const t = getTimeStep(chart, timeFraction);
  const digits = clamp(3 - Math.floor(Math.log10(high - low)), 0, 20);
  const [lower, upper] = sortNumbers(boundFractions).map((fraction) => {
    if (fraction <= 0) return -UNBOUNDED;
    return fraction >= 1 ? UNBOUNDED : Number((low + fraction * (high - low)).toFixed(digits));
  });
  const otherFilters = getParamList("brush").filter((json) => !matchesFilter(json, chart.variable, t));
  const filter = [chart.variable, t, lower, upper, ...(chart.width > chart.stride ? [chart.width] : [])];
  if (lower !== upper) setParams({ brush: [...otherFilters, JSON.stringify(filter)] });
}

// An arrow key keeps one half of the focused chart's filtered range. A fan chart uses its middle time.
onKey((key, { target, repeat }) => {
  const boundIndex = ["ArrowRight", "ArrowLeft"].indexOf(key);
  if (boundIndex < 0 || repeat || !target.dataset?.brush) return false;
  const chart = JSON.parse(target.dataset.brush);
  const [low, high] = getValueRange(chart);
  const filter = getParamList("brush").find((json) =>
    matchesFilter(json, chart.variable, getTimeStep(chart, 0.5)),
  );
  const toFraction = (value) => clamp((value - low) / (high - low), 0, 1);
  const fractions = filter ? JSON.parse(filter).slice(2, 4).map(toFraction) : [0, 1];
  setFilter(chart, 0.5, fractions.with(boundIndex, (fractions[0] + fractions[1]) / 2));
  return true;
});

document.addEventListener("pointerdown", (downEvent) => {
  const image = downEvent.target;
  if (!image.matches(".chart[data-brush] img") || downEvent.button) return;
  const chart = JSON.parse(image.parentElement.dataset.brush);
  const isVertical = Boolean(chart.stride);
  const imageRect = image.getBoundingClientRect();
  const chartBottom = image.parentElement.getBoundingClientRect().bottom;
  const marker = createElement("i", "brush", document.body);
  const abortController = new AbortController();

  function toAxisFractions({ clientX, clientY }) {
    const [left, top, right, bottom] = chart.area;
    return [
      ((clientX - imageRect.left) / imageRect.width - left) / (right - left),
      (bottom - (clientY - imageRect.top) / imageRect.height) / (bottom - top),
    ];
  }

  function getDragSpan(event) {
    const [start, end] = sortNumbers(
      [downEvent, event].map(({ clientX, clientY }) => (isVertical ? clientY : clientX)),
    );
    return { start, length: end - start };
  }

  function positionMarker(event) {
    const { start, length } = getDragSpan(event);
    const [left, top, width, height] = isVertical
      ? [downEvent.clientX - 3, start, 6, length]
      : [start, imageRect.top, length, chartBottom - imageRect.top];
    Object.assign(marker.style, {
      left: `${left}px`,
      top: `${top}px`,
      width: `${width}px`,
      height: `${height}px`,
    });
  }

  function finishDrag(event) {
    abortController.abort();
    marker.remove();
    if (event.type !== "pointerup" || getDragSpan(event).length < MIN_DRAG_PIXELS) return;
    const [start, end] = [downEvent, event].map(toAxisFractions);
    const dimension = isVertical ? 1 : 0;
    setFilter(chart, start[0], [start[dimension], end[dimension]]);
  }

  const { signal } = abortController;
  addEventListener("pointermove", positionMarker, { signal });
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, finishDrag, { signal });
});
