// Binds the What if form to the URL key `branch`, which holds the request as JSON.
import { onClick } from "../core/controls.mjs";
import { queryAll } from "../core/dom.mjs";
import { getParam, onChange, setParams } from "../core/url_state.mjs";
import { getStep, player, setPlaying } from "../player/player.mjs";

// The value of `branch` from which each field was last filled.
const branchByField = new WeakMap();

const listFields = () => queryAll("#what-if-form [name]");

function parseRequest(json) {
  try {
    return JSON.parse(json);
  } catch {
    // The server reports invalid JSON.
    return null;
  }
}

onClick("branch", () => {
  if (!player.timeline) return;
  setPlaying(false);
  const { episode, t } = getStep();
  const entries = listFields()
    .filter(({ value }) => value.trim())
    .map(({ name, value }) => [name, value]);
  setParams({ branch: JSON.stringify({ episode, t, ...Object.fromEntries(entries) }) });
});

// Fill the form from the URL, on load and when the user goes back or forward.
onChange(() => {
  const branch = getParam("branch", "");
  for (const field of listFields()) {
    if (branchByField.get(field) === branch) continue;
    const request = parseRequest(branch);
    if (request || !branchByField.has(field))
      field.value = request?.[field.name] ?? field.dataset.default ?? "";
    branchByField.set(field, branch);
  }
});
