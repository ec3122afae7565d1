// The one or two panes that show embeddings, and the reporting of their sizes to the server.
import { setProps } from "../core/dash.mjs";
import { beforeChange, getParam, hasTwoPanes, onChange } from "../core/url_state.mjs";
import { player } from "../player/player.mjs";

const RESIZE_DEBOUNCE_MS = 120;

export const panes = ["", "2"].map((keySuffix) => ({
  id: `map${keySuffix}`,
  // Ends the URL keys of this pane.
  keySuffix,
  zoomKey: `zoom${keySuffix}`,
  // The server's last response for this pane.
  data: null,
  isPanning: false,
  // The vertices, in pixels, of the lasso that is being drawn.
  lassoVertices: null,
}));

export const getVisiblePanes = () => panes.slice(0, hasTwoPanes() ? 2 : 1);
export const getPaneElement = (pane) => document.getElementById(`${pane.id}-stage`);
export const getPaneFilter = (pane) =>
  getParam("layer") === "split" ? getParam(`show${pane.keySuffix}`) : null;

/** Convert from a pane's pixels to those of the element that contains both panes. */
export function toContainerPixels(pane, [x, y]) {
  const { offsetLeft, offsetTop } = getPaneElement(pane);
  return [x + offsetLeft, y + offsetTop];
}

export function getPointerPosition(pane, event) {
  const { left, top } = getPaneElement(pane).getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

function observePaneSize(pane) {
  let element = null;
  let timer = null;
  function reportSize() {
    if (!element) return;
    const { clientWidth: width, clientHeight: height } = element;
    setProps(`${pane.id}-size`, { data: width ? { width, height, ratio: devicePixelRatio } : null });
  }
  const resizeObserver = new ResizeObserver(() => {
    clearTimeout(timer);
    timer = setTimeout(reportSize, pane.data ? RESIZE_DEBOUNCE_MS : 0);
  });
  onChange(() => {
    if (getPaneElement(pane) === element) return;
    resizeObserver.disconnect();
    pane.data = null;
    player.paneData = [];
    element = getPaneElement(pane);
    if (element) resizeObserver.observe(element);
  });
}
for (const pane of panes) observePaneSize(pane);

onChange(() => {
  document.getElementById("map-panel")?.classList.toggle("two-panes", hasTwoPanes());
  document.getElementById("map-panes")?.classList.toggle("lassoing", getParam("tool") === "lasso");
});

// The right pane of a split defaults to the left pane's embedding. Pin it before that one changes.
beforeChange((changes, params) => {
  const embeddingId = panes[1].data?.map;
  const isUnpinned = params.get("layer") === "split" && !params.has("map2");
  if (embeddingId && isUnpinned && "map" in changes && !("env" in changes)) params.set("map2", embeddingId);
});
