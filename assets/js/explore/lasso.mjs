// The lasso selection on an embedding. Plotly's own is not used, because it reports the selection 100 ms late.
import { roundToRange } from "../core/math.mjs";
import { getAxes } from "../core/plotly_helpers.mjs";
import { getParam, setParams } from "../core/url_state.mjs";
import { drawOverlay } from "./overlay.mjs";
import { getPaneFilter, getPointerPosition } from "./panes.mjs";
import { seekToNearestStep } from "./step_picking.mjs";

const MAX_LASSO_VERTICES = 120;
const MIN_VERTEX_DISTANCE_PIXELS = 4;

export function startLasso(pane, event) {
  if (event.target.closest(".annotation")) return;
  if (event.button || !(event.shiftKey || getParam("tool") === "lasso") || !getAxes(pane.id)) return;
  event.stopPropagation();
  event.preventDefault();
  const vertices = [getPointerPosition(pane, event)];
  pane.lassoVertices = vertices;
  function addVertex(moveEvent) {
    const [x, y] = getPointerPosition(pane, moveEvent);
    const [lastX, lastY] = vertices.at(-1);
    if (Math.hypot(x - lastX, y - lastY) > MIN_VERTEX_DISTANCE_PIXELS) vertices.push([x, y]);
    drawOverlay();
  }
  function finishLasso(upEvent) {
    removeEventListener("mousemove", addVertex);
    pane.lassoVertices = null;
    if (vertices.length < 3) return seekToNearestStep(pane, upEvent);
    const axes = getAxes(pane.id);
    const stride = Math.ceil(vertices.length / MAX_LASSO_VERTICES);
    const coordinates = vertices
      .filter((_, index) => index % stride === 0)
      .map(axes.toData)
      .flatMap(([x, y]) => [roundToRange(x, axes.x.range), roundToRange(y, axes.y.range)]);
    setParams({
      lasso: JSON.stringify(coordinates),
      lasso_map: pane.data.map,
      lasso_within: getPaneFilter(pane),
    });
  }
  addEventListener("mousemove", addVertex);
  addEventListener("mouseup", finishLasso, { once: true });
}
