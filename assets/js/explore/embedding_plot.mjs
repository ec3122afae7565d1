// Binds each pane's Plotly figure to the URL state: zoom, and clicks on annotations.
import { setProps } from "../core/dash.mjs";
import { onKey } from "../core/keyboard.mjs";
import { roundToRange } from "../core/math.mjs";
import { bindPlot, getAxes } from "../core/plotly_helpers.mjs";
import { getParam, getSlice, setParams, toggleParamItem } from "../core/url_state.mjs";
import { player, refreshStep } from "../player/player.mjs";
import { startLasso } from "./lasso.mjs";
import { drawOverlay } from "./overlay.mjs";
import { getPaneElement, getVisiblePanes, panes } from "./panes.mjs";
import { hideTooltip, scheduleTooltip, seekToNearestStep } from "./step_picking.mjs";

// The factor by which each key scales the axis ranges. null fits the whole embedding.
const ZOOM_FACTOR_BY_KEY = { "+": 0.5, "=": 0.5, "-": 2, 0: null };

export function updateEmbeddingFigure(data) {
  if (!data) return window.dash_clientside.no_update;
  const pane = panes[data.pane];
  const previous = pane.data;
  const axes = getAxes(pane.id);
  const layout = { ...data.figure.layout };
  // Keep the viewport if the user has panned or zoomed while the server rendered this image.
  if (axes && previous?.map === data.map && (pane.isPanning || data.query !== getSlice(`${pane.id}-view`))) {
    layout.xaxis = { ...layout.xaxis, range: [...axes.x.range] };
    layout.yaxis = { ...layout.yaxis, range: [...axes.y.range] };
  }
  // The coordinates of a zoom or a lasso are invalid in an embedding that replaces theirs.
  if (previous?.map && data.map && previous.map !== data.map && previous.query === data.query) {
    const lassoReset =
      getParam("lasso_map", previous.map) === previous.map ? { lasso: null, lasso_map: null } : {};
    setTimeout(setParams, 0, { [pane.zoomKey]: null, ...lassoReset }, { replace: true });
  }
  pane.data = data;
  player.paneData = getVisiblePanes().map((visiblePane) => visiblePane.data ?? undefined);
  refreshStep();
  bindPlot(pane.id, (plot) => {
    bindRendering(pane, plot);
    bindZoom(pane, plot);
    bindPointer(pane, plot);
  });
  return { data: data.figure.data, layout };
}

function bindRendering(pane, plot) {
  let describedSelection = "";
  function handleRendered() {
    drawOverlay();
    if (!pane.data) return;
    // Request the selection's description only now, so that computing it does not delay the image.
    const selection = getSlice("selection-view");
    if (pane === panes[0] && selection !== describedSelection) {
      describedSelection = selection;
      setTimeout(setProps, 50, "drawn-selection", { data: selection });
    }
    getPaneElement(pane).dataset.drawn = pane.data.map ? pane.data.query : "none";
  }
  plot.on("plotly_afterplot", handleRendered);
  plot.on("plotly_react", handleRendered);
  if (plot._fullLayout.images?.length) handleRendered();
}

function bindZoom(pane, plot) {
  let isWheelZoom = false;
  function writeZoom(layoutChanges) {
    const axes = getAxes(pane.id);
    const zoom = ["x", "y"].flatMap((name) => {
      const range = [0, 1].map(
        (index) => layoutChanges[`${name}axis.range[${index}]`] ?? axes[name].range[index],
      );
      return range.map((value) => roundToRange(value, range));
    });
    setParams({ [pane.zoomKey]: JSON.stringify(zoom) }, { replace: true });
  }
  function handleWheel() {
    isWheelZoom = true;
  }
  plot.addEventListener("wheel", handleWheel, { capture: true, passive: true });
  plot.on("plotly_relayouting", (layoutChanges) => {
    // Plotly debounces wheel events. Request the image for the first one in the meantime.
    if (isWheelZoom && !pane.isPanning) writeZoom(layoutChanges);
    pane.isPanning = true;
    hideTooltip();
    drawOverlay();
  });
  plot.on("plotly_relayout", (layoutChanges) => {
    if (!Object.keys(layoutChanges).some((key) => key.includes("axis.range"))) return;
    pane.isPanning = false;
    isWheelZoom = false;
    writeZoom(layoutChanges);
  });
  plot.on("plotly_doubleclick", () => setParams({ [pane.zoomKey]: null }));
}

function bindPointer(pane, plot) {
  plot.on("plotly_click", ({ event }) => seekToNearestStep(pane, event));
  plot.on("plotly_clickannotation", ({ annotation }) => {
    const changes = JSON.parse(annotation.name);
    if (changes.focus) toggleParamItem("focus", changes.focus);
    else setParams(changes);
  });
  plot.addEventListener("mousedown", (event) => startLasso(pane, event), true);
  plot.addEventListener("pointermove", (event) => scheduleTooltip(pane, event));
  plot.addEventListener("pointerleave", hideTooltip);
}

/** Return the value of a pane's zoom key after scaling by `factor`, centred on `point` if there is one. */
function formatScaledZoom(pane, factor, point) {
  const axes = factor && getAxes(pane.id);
  if (!axes) return null;
  const zoom = [axes.x, axes.y].flatMap(({ range }, dimension) => {
    const [low, high] = range;
    const centre = point?.[dimension] ?? (low + high) / 2;
    const halfWidth = (factor * (high - low)) / 2;
    return [centre - halfWidth, centre + halfWidth].map((value) => roundToRange(value, range));
  });
  return JSON.stringify(zoom);
}

onKey((key) => {
  if (!(key in ZOOM_FACTOR_BY_KEY) || !getPaneElement(panes[0])) return false;
  const { t, trajectory, secondTrajectory } = player.displayedStep ?? {};
  const zoomEntries = getVisiblePanes().map((pane, index) => {
    const cursorPoint = [trajectory, secondTrajectory][index]?.points?.[t];
    return [pane.zoomKey, formatScaledZoom(pane, ZOOM_FACTOR_BY_KEY[key], cursorPoint)];
  });
  setParams(Object.fromEntries(zoomEntries), { replace: true });
  return true;
});
