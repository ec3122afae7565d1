// Renders the displayed step in Explore's step detail panel. The server formats all of its text.
import { createElement, queryAll } from "../core/dom.mjs";
import { getParam, onChange, setParams } from "../core/url_state.mjs";
import { rebuildIfChanged, renderBars } from "./bar_chart.mjs";
import { renderImage } from "./image_canvas.mjs";
import { onStep } from "./player.mjs";

const MAX_DISCRETE_ACTIONS_PER_COLUMN = 7;

let elements = null;
let revealedAgentId = null;

const isCounterfactualPanelOpen = () => getParam("panel") === "otherwise";

function buildElements(panel) {
  panel.replaceChildren();
  const titleRow = createElement("div", "step-title", panel);
  const top = createElement("div", "step-top", panel);
  const imageColumn = createElement("div", "step-image", top);
  const textColumn = createElement("div", "step-text", top);
  return {
    panel,
    top,
    swatch: createElement("span", "swatch", titleRow),
    title: createElement("span", "step-name", titleRow),
    tags: createElement("span", "episode-tags", titleRow),
    canvas: createElement("canvas", "", imageColumn),
    observation: createElement("div", "bars observation", imageColumn),
    values: createElement("dl", "step-values", textColumn),
    caption: createElement("p", "hint", textColumn),
    error: createElement("p", "error", panel),
    actions: createElement("div", "bars actions", panel),
    terms: createElement("div", "bars terms", panel),
  };
}

function renderValues(list, { labels, rows }, row) {
  rebuildIfChanged(list, labels, () => {
    for (const [key, label, help] of labels) {
      Object.assign(createElement("dt", "", list), { textContent: label, title: `${label}. ${help}` });
      createElement("dd", "", list).dataset.fact = key;
    }
  });
  for (const [index, text] of rows[row].entries()) list.children[2 * index + 1].textContent = text;
}

function renderTags(container, tags) {
  rebuildIfChanged(container, tags, () => {
    for (const { text, tooltip, colour } of tags) {
      const tag = Object.assign(createElement("span", "", container), { textContent: text, title: tooltip });
      tag.style.setProperty("--tag", colour);
    }
  });
}

function renderActions({ block, row, attribution }) {
  const isContinuous = block.actions?.kind === "continuous";
  renderBars(
    elements.actions,
    block.actions,
    row,
    isContinuous ? undefined : MAX_DISCRETE_ACTIONS_PER_COLUMN,
  );
  if (!block.actions) return;
  const targetAction = isCounterfactualPanelOpen() ? getParam("target") : attribution?.target;
  for (const [index, bar] of [...elements.actions.lastChild.children].entries()) {
    const action = block.actionNames[index];
    if (bar.dataset.choice !== String(action)) {
      Object.assign(bar, { role: "button", tabIndex: 0 }).dataset.choice = action;
    }
    bar.classList.toggle("explained", action === targetAction);
  }
}

/** Scroll to the expanded agent card, once each time that a click or a link opens it. */
function revealExpandedCard() {
  if (!elements?.panel.isConnected) return;
  const card = document.querySelector(".agent-card:has(.episode-tiles)");
  if (card && card.dataset.agent !== revealedAgentId) card.parentElement.scrollTop = card.offsetTop;
  if (card || !getParam("open")) revealedAgentId = card?.dataset.agent;
}
onChange(revealExpandedCard);

onStep((step) => {
  const { episode, t, length, row, imageKind, block, attribution } = step;
  const image = attribution?.bitmap || step.image;
  const panel = document.getElementById("step-detail");
  if (!panel) return;
  if (elements?.panel !== panel) elements = buildElements(panel);
  elements.error.textContent =
    block.error || (!block.noFramesReason && image?.error) || attribution?.error || "";
  elements.caption.textContent =
    attribution?.caption ||
    (block.noFramesReason && `No frames, so this is the observation. ${block.noFramesReason}`);
  for (const element of [elements.top, elements.actions, elements.terms])
    element.hidden = Boolean(block.error);
  if (block.error) return;

  const stepNumber = document.getElementById("step-number");
  stepNumber.textContent = `${t.toLocaleString("en")} of ${(length - 1).toLocaleString("en")}`;
  stepNumber.dataset.event = block.metrics.events[row];
  elements.swatch.style.background = block.colour;
  Object.assign(elements.title, { textContent: block.title, title: block.title });
  renderTags(elements.tags, block.tags);
  renderImage(elements.canvas, image);
  elements.top.classList.toggle(
    "landscape",
    imageKind === "observation" || !image || image.width > image.height,
  );
  if (attribution?.chart) renderBars(elements.observation, attribution.chart, 0);
  else renderBars(elements.observation, block.observation, row);
  renderValues(elements.values, block.metrics, row);
  renderActions(step);
  renderBars(elements.terms, block.terms, row);
  Object.assign(panel.dataset, { episode, t });
  revealExpandedCard();
  for (const tile of queryAll(".episode-tile"))
    tile.classList.toggle("current", tile.dataset.episode === episode);
  for (const card of queryAll(".agent-card"))
    card.classList.toggle("current", card.dataset.agent === block.agent);
});

// A click on an action makes it the target of the open panel, or else of an attribution.
document.addEventListener("click", ({ target, detail }) => {
  const bar = target.closest(".actions .bar-row");
  if (detail) bar?.blur();
  const action = bar?.dataset.choice;
  if (!action) return;
  const whatIfMenu =
    getParam("panel") === "what-if" && document.querySelector("#what-if-form select[name=action]");
  const methodMenu = document.querySelector("[data-view=explain]");
  if (isCounterfactualPanelOpen()) setParams({ target: action });
  else if (whatIfMenu) whatIfMenu.value = action;
  else if (methodMenu) {
    const method = getParam("explain") || methodMenu.options[1].value;
    setParams({ explain: method, target: action === getParam("target") ? null : action });
  }
});
