// Click and hover on an embedding. The plot is an image, so the server finds the nearest step.
import { getMediaUrl } from "../core/config.mjs";
import { createElement } from "../core/dom.mjs";
import { getAxes } from "../core/plotly_helpers.mjs";
import { getSlice } from "../core/url_state.mjs";
import { findTick, pauseAt, player, requestSteps } from "../player/player.mjs";
import { getPaneFilter, getPointerPosition, toContainerPixels } from "./panes.mjs";

const PICK_RADIUS_PIXELS = 14;
const HOVER_DELAY_MS = 120;
const TOOLTIP_GAP_PIXELS = 16;

let hoverTimer = null;
// Incremented to invalidate a hover whose response is still pending.
let hoverId = 0;

async function fetchNearestStep(pane, event) {
  const axes = getAxes(pane.id);
  if (!axes || !player.timeline || !pane.data?.map) return null;
  const [x, y] = axes.toData(getPointerPosition(pane, event));
  const getRadius = ({ range: [low, high], _length }) => (PICK_RADIUS_PIXELS * (high - low)) / _length;
  const query = new URLSearchParams({
    x,
    y,
    radius_x: getRadius(axes.x),
    radius_y: getRadius(axes.y),
    embedding_id: pane.data.map,
    category_filter: getPaneFilter(pane) ?? "",
  });
  const response = await fetch(getMediaUrl(`nearest?${getSlice("selection-view")}&${query}`));
  return response.ok ? response.json() : null;
}

export async function seekToNearestStep(pane, event) {
  const step = await fetchNearestStep(pane, event);
  if (step) pauseAt(findTick(step.episode, step.t));
}

export function hideTooltip() {
  clearTimeout(hoverTimer);
  hoverId++;
  const tooltip = document.getElementById("map-hover");
  if (tooltip) tooltip.hidden = true;
}

function renderTooltip(caption, image, [x, y]) {
  const tooltip = document.getElementById("map-hover");
  tooltip.replaceChildren();
  if (image?.width) {
    const canvas = Object.assign(createElement("canvas", "", tooltip), {
      width: image.width,
      height: image.height,
    });
    canvas.getContext("2d").drawImage(image, 0, 0);
  }
  createElement("div", "", tooltip).textContent = caption;
  tooltip.hidden = false;
  const { clientWidth, clientHeight } = tooltip.parentElement;
  const fitsOnRight = x + TOOLTIP_GAP_PIXELS + tooltip.offsetWidth <= clientWidth;
  tooltip.style.left = `${fitsOnRight ? x + TOOLTIP_GAP_PIXELS : x - TOOLTIP_GAP_PIXELS - tooltip.offsetWidth}px`;
  tooltip.style.top = `${Math.max(4, Math.min(y - 20, clientHeight - tooltip.offsetHeight - 4))}px`;
}

export function scheduleTooltip(pane, event) {
  hideTooltip();
  if (event.buttons || pane.lassoVertices) return;
  const currentHoverId = hoverId;
  hoverTimer = setTimeout(async () => {
    const step = await fetchNearestStep(pane, event);
    const tick = step && player.timeline && findTick(step.episode, step.t);
    if (tick === null) return;
    // This also prefetches what a click at this position would display.
    const { image } = requestSteps(tick, { withAttribution: false })[0].downloads;
    await image.promise;
    const axes = getAxes(pane.id);
    if (currentHoverId !== hoverId || !axes) return;
    renderTooltip(step.caption, image.value, toContainerPixels(pane, axes.toPixels(step.point)));
  }, HOVER_DELAY_MS);
}
