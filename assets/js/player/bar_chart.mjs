// Renders the bar charts of a step. The server computes their geometry and their text.
import { createElement } from "../core/dom.mjs";

const structureByContainer = new WeakMap();

/** Refill `container` with `build()` only if `structure` has changed, since this runs for every frame. */
export function rebuildIfChanged(container, structure, build) {
  const json = JSON.stringify(structure);
  if (structureByContainer.get(container) === json) return;
  structureByContainer.set(container, json);
  container.replaceChildren();
  build();
}

function buildBars(container, chart, maxBarsPerColumn) {
  container.dataset.kind = chart.kind;
  const heading = Object.assign(createElement("div", "bars-heading", container), { hidden: !chart.title });
  createElement("h3", "", heading).textContent = chart.title;
  Object.assign(createElement("span", "hint", heading), { textContent: chart.note, title: chart.note });
  const list = createElement("div", "bar-list", container);
  list.classList.toggle("two-columns", chart.labels.length > maxBarsPerColumn);
  for (const label of chart.labels) {
    const bar = createElement("div", "bar-row", list);
    Object.assign(createElement("span", "bar-label", bar), { textContent: label, title: label });
    const track = createElement("span", "bar-track", bar);
    createElement("i", "bar-fill", track);
    createElement("i", "bar-tick", track);
    createElement("span", "bar-text", bar);
  }
}

/** Show `chart.rows[row]`, whose positions are percentages, or hide `container` if there is no `chart`. */
export function renderBars(container, chart, row, maxBarsPerColumn = 9) {
  container.hidden = !chart;
  if (!chart) return;
  rebuildIfChanged(container, [chart.kind, chart.labels, chart.note], () =>
    buildBars(container, chart, maxBarsPerColumn),
  );
  for (const [index, [left, width, markerPosition, text, isChosen]] of chart.rows[row].entries()) {
    const bar = container.lastChild.children[index];
    const [fill, marker] = bar.children[1].children;
    bar.classList.toggle("chosen", isChosen);
    fill.style.left = `${left}%`;
    fill.style.width = `${width}%`;
    marker.hidden = markerPosition === null;
    marker.style.left = `${markerPosition}%`;
    bar.children[2].textContent = text;
  }
}
