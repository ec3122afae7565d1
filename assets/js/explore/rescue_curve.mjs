// Draws the rescue curve of a critical step search under the reward chart, on that chart's time axis.
import { getAxes } from "../core/plotly_helpers.mjs";
import { getParam } from "../core/url_state.mjs";
import { findTick, pauseAt, player } from "../player/player.mjs";

// The pixel rows of the rates 1 and 0.
const TOP = 7;
const BOTTOM = 42;
const LABEL_WIDTH = 110;

const drawnKeyByContainer = new WeakMap();

/** Return the result that app/pages/explore/critical_step.py rendered for the current URL, or null. */
export function readRescueCurve() {
  const json = document.getElementById("critical-result")?.dataset.curve;
  const result = json && JSON.parse(json);
  return result && result.request === getParam("critical") ? result : null;
}

function appendSvg(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function describePoint({ t, rescue_rate: rate, hold }) {
  if (rate === null) return `Step ${t}: the unchanged agent also avoids the failure`;
  if (!rate) return `Step ${t}: no tested action avoids the failure`;
  return `Step ${t}: ${Math.round(100 * rate)}% of the actions avoid the failure, with a hold of ${hold}`;
}

export function drawRescueCurve() {
  const container = document.getElementById("rescue-curve");
  if (!container) return;
  const result = readRescueCurve();
  const axes = getAxes("reward");
  const start = result && axes && player.timeline ? findTick(result.episode, 0) : null;
  const toX = (tick) => axes.toPixels([tick, 0])[0];
  const [firstTick, lastTick] = axes?.x.range ?? [];
  const points = (start === null ? [] : result.curve)
    .map((point) => ({ ...point, tick: start + point.t }))
    .filter(({ tick }) => tick >= firstTick && tick <= lastTick)
    .map((point) => ({ ...point, x: toX(point.tick), y: BOTTOM - (BOTTOM - TOP) * point.rescue_rate }));
  // A change of the DOM notifies the listeners, which call this function again.
  const key = JSON.stringify(points);
  if (drawnKeyByContainer.get(container) === key) return;
  drawnKeyByContainer.set(container, key);
  container.replaceChildren();
  if (!points.length) return;

  const svg = appendSvg(container, "svg", { role: "img", "aria-label": "Rescue rate by step" });
  svg.style.setProperty("--rescue", result.colour);
  const [left, right] = [firstTick, lastTick].map(toX);
  appendSvg(svg, "text", { x: left - 6, y: (TOP + BOTTOM) / 2 + 3, "text-anchor": "end" }, "rescue");
  appendSvg(svg, "text", { x: right + 6, y: TOP + 4 }, "100%");
  appendSvg(svg, "text", { x: right + 6, y: BOTTOM + 3 }, "0%");
  appendSvg(svg, "line", { class: "baseline", x1: left, x2: right, y1: BOTTOM, y2: BOTTOM });
  const vertices = points.filter(({ rescue_rate: rate }) => rate !== null);
  if (vertices.length) {
    const line = vertices.map(({ x, y }) => `${x},${y}`).join(" ");
    const area = `${vertices[0].x},${BOTTOM} ${line} ${vertices.at(-1).x},${BOTTOM}`;
    appendSvg(svg, "polygon", { class: "area", points: area });
    appendSvg(svg, "polyline", { class: "line", points: line });
  }
  const critical = points.find(({ t }) => t === result.t);
  if (critical) {
    const { x, t } = critical;
    const isRightAligned = x + LABEL_WIDTH > right;
    appendSvg(svg, "line", { class: "critical", x1: x, x2: x, y1: 0, y2: BOTTOM });
    const position = { x: x + (isRightAligned ? -5 : 5), "text-anchor": isRightAligned ? "end" : "start" };
    appendSvg(svg, "text", { class: "critical-label", y: TOP + 4, ...position }, `critical step ${t}`);
  }
  for (const point of points) {
    const className = point.rescue_rate ? "rescued" : "unrescued";
    const marker = appendSvg(svg, "circle", { class: className, cx: point.x, cy: point.y, r: 2.2 });
    marker.dataset.t = point.t;
    appendSvg(marker, "title", {}, describePoint(point));
    marker.addEventListener("click", () => pauseAt(point.tick));
  }
}
