// The Trees page: scales the tree to its panel, and highlights the path to the current step's leaf.
import { queryAll } from "../core/dom.mjs";
import { clamp } from "../core/math.mjs";
import { onChange } from "../core/url_state.mjs";
import { onTrackSteps, player } from "../player/player.mjs";

const PADDING_PIXELS = 28;
// Below this the text is unreadable, so the panel scrolls instead.
const MIN_ZOOM = 0.75;
const MAX_ZOOM = 1.6;

let highlightedLeaf = null;

function highlightLeaf(leafIndex) {
  const leaf = document.querySelector(`.tree [data-leaf="${leafIndex}"]`);
  for (const subtree of queryAll(".subtree")) subtree.classList.toggle("active", subtree.contains(leaf));
  if (!player.isPlaying && leaf && leaf !== highlightedLeaf) {
    leaf.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
  highlightedLeaf = leaf;
}

function fitTree() {
  const root = document.querySelector(".tree > .subtree");
  if (!root) return;
  const { width, height } = root.getBoundingClientRect();
  const { offsetWidth, offsetHeight } = root.parentElement;
  const scale = Math.min((offsetWidth - PADDING_PIXELS) / width, (offsetHeight - PADDING_PIXELS) / height);
  root.style.zoom = clamp(Number(root.style.zoom || 1) * scale, MIN_ZOOM, MAX_ZOOM).toFixed(2);
}

onChange(fitTree);
addEventListener("resize", fitTree);

onTrackSteps((_, steps) => {
  for (const { block, row } of steps.filter((step) => !step.block.error)) {
    const column = block.metrics.labels.findIndex(([key]) => key === "info_leaf");
    highlightLeaf(Number(block.metrics.rows[row][column]));
  }
});
