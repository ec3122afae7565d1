// Sends the cursor's step to the panels that the server computes for it: only while they are open, and debounced.
import { setProps } from "../core/dash.mjs";
import { getParam, getQuery, getSlice, onChange } from "../core/url_state.mjs";
import { onStep, player } from "../player/player.mjs";

const DEBOUNCE_MS = 200;
const PANEL_BY_ID = {
  fidelity: { isOpen: () => getParam("fidelity"), getPanelQuery: () => getSlice("embedding-view") },
  counterfactual: { isOpen: () => getParam("panel") === "otherwise", getPanelQuery: getQuery },
};

const lastRequestByPanel = new Map();
let debounceTimer = null;
let wasQualityPanelFilled = false;

function sendCursorStep() {
  const { episode, t } = player.displayedStep ?? {};
  for (const [panelId, { isOpen, getPanelQuery }] of Object.entries(PANEL_BY_ID)) {
    const request = isOpen() && episode ? { episode, t, query: getPanelQuery() } : null;
    const json = JSON.stringify(request);
    if (json === (lastRequestByPanel.get(panelId) ?? "null") || !document.getElementById(panelId)) continue;
    lastRequestByPanel.set(panelId, json);
    setProps(`${panelId}-step`, { data: request });
  }
}

onStep(() => {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(sendCursorStep, DEBOUNCE_MS);
});

// The quality panel is at the bottom of its column, so scroll to it when it is first filled.
onChange(() => {
  const panel = document.getElementById("fidelity");
  if (!panel) lastRequestByPanel.clear();
  const isFilled = Boolean(panel?.firstChild);
  if (isFilled && !wasQualityPanelFilled) panel.parentElement.scrollTop = panel.parentElement.scrollHeight;
  wasQualityPanelFilled = isFilled;
});
