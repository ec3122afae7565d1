// The URL key `hidden`, which lists the runs whose curves are hidden, and the controls that change it.
import { createElement, queryAll } from "../core/dom.mjs";
import { getParam, onChange, setParams } from "../core/url_state.mjs";

export const getHiddenTokens = () => new Set(getParam("hidden", "").split(".").filter(Boolean));

export function createSwatch(colour) {
  const swatch = createElement("span", "swatch");
  swatch.style.background = colour;
  return swatch;
}

/** Append a checkbox that shows or hides the runs with `tokens`. */
export function appendVisibilityCheckbox(parent, tokens, name, colour = "") {
  const checkbox = createElement("input", "", parent);
  Object.assign(checkbox, { type: "checkbox", ariaLabel: `Show ${name}` });
  checkbox.dataset.runTokens = tokens.join(".");
  checkbox.style.accentColor = colour;
}

export function syncVisibilityCheckboxes() {
  const hiddenTokens = getHiddenTokens();
  for (const checkbox of queryAll("[data-run-tokens]")) {
    const tokens = new Set(checkbox.dataset.runTokens.split("."));
    checkbox.checked = tokens.isDisjointFrom(hiddenTokens);
    checkbox.indeterminate = !checkbox.checked && !tokens.isSubsetOf(hiddenTokens);
  }
}
onChange(syncVisibilityCheckboxes);

document.addEventListener("change", ({ target }) => {
  if (!target.dataset.runTokens) return;
  const tokens = new Set(target.dataset.runTokens.split("."));
  const hiddenTokens = getHiddenTokens()[target.checked ? "difference" : "union"](tokens);
  setParams({ hidden: [...hiddenTokens].join(".") || null });
});
