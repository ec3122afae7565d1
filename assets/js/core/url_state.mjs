// The only writer of the URL's query, which holds the state of the page. Dash callbacks receive it through
// one store for each slice of its keys. app/url_state.py defines the keys and the slices.
import { config } from "./config.mjs";
import { setProps } from "./dash.mjs";
import { reportLocation } from "./view_reporting.mjs";

// Browsers limit how often the history may be written.
const URL_DEBOUNCE_MS = 200;
const CURSOR_KEYS = ["episode", "t"];

const listeners = [];
const changeHooks = [];
const publishedSlices = {};
let params = new URLSearchParams(location.search);
let urlTimer = null;

export const getParam = (key, defaultValue = null) => params.get(key) ?? defaultValue;
export const getParamList = (key) => params.getAll(key);
export const getQuery = () => params.toString();
export const hasTwoPanes = () => ["split", "activations"].includes(getParam("layer"));

export function getSlice(name) {
  return new URLSearchParams([...params].filter(([key]) => config.slices[name].includes(key))).toString();
}

/** Call `listener` after the query or the theme changes, and after Dash renders components. */
export const onChange = (listener) => listeners.push(listener);

/** Call `hook(changes, params)` before `setParams` applies `changes`. It may modify `params`. */
export const beforeChange = (hook) => changeHooks.push(hook);

export function notifyListeners() {
  for (const listener of listeners) listener();
}

/**
 * Change keys of the query, and remove the keys that depend on them.
 *
 * @param changes A value, an array of values, or null to remove the key.
 * @param replace If true, add no history entry and keep dependent keys, as for a move of the cursor.
 */
export function setParams(changes, { replace = false } = {}) {
  if (!replace) writeUrl("replaceState");
  // Pin the environment, so that a link still names the same agents after another environment is recorded.
  const defaultEnv = document.getElementById(document.body.dataset.page)?.dataset.env;
  if (defaultEnv && !params.has("env")) params.set("env", defaultEnv);
  const allChanges = addLayerEmbedding(changes);
  for (const hook of changeHooks) hook(allChanges, params);
  for (const [key, value] of Object.entries(allChanges)) {
    for (const dependentKey of replace ? [] : (config.dependentKeys[key] ?? [])) {
      if (!(dependentKey in allChanges)) params.delete(dependentKey);
    }
    if (key === "map") removeClusterFocus();
    params.delete(key);
    for (const item of value === null ? [] : [value].flat()) params.append(key, item);
  }
  clearTimeout(urlTimer);
  if (replace) urlTimer = setTimeout(writeUrl, URL_DEBOUNCE_MS, "replaceState");
  else writeUrl("pushState");
  if (!replace || Object.keys(allChanges).some((key) => !CURSOR_KEYS.includes(key))) publishSlices();
}

/** Return `changes` with the default embedding of the new layer, if the old layer had another default. */
function addLayerEmbedding(changes) {
  const oldLayer = params.get("layer");
  const oldDefault = config.layerMaps[oldLayer];
  const newDefault = config.layerMaps["layer" in changes ? changes.layer : oldLayer];
  const isChanged = oldDefault !== newDefault || (newDefault && "env" in changes);
  return isChanged ? { ...changes, map: newDefault ?? null } : changes;
}

// Cluster numbers are specific to one embedding.
function removeClusterFocus() {
  for (const item of params.getAll("focus")) {
    if (/^(st-dbscan|hdbscan):/.test(item)) params.delete("focus", item);
  }
}

export function toggleParamItem(key, item) {
  const items = params.getAll(key);
  setParams({ [key]: items.includes(item) ? items.filter((other) => other !== item) : [...items, item] });
}

/** Replace the state with the query of the current location, and publish it. */
export function loadParams() {
  clearTimeout(urlTimer);
  params = new URLSearchParams(location.search);
  const defaultEmbedding = config.layerMaps[params.get("layer")];
  if (defaultEmbedding && !params.has("map")) params.set("map", defaultEmbedding);
  reportLocation();
  publishSlices();
}

/** Add a history entry for `address`, after writing any debounced change to the current entry. */
export function pushAddress(address) {
  writeUrl("replaceState");
  writeHistory(address, "pushState");
}

function writeUrl(method) {
  const query = params.toString();
  writeHistory(location.pathname + (query && `?${query}`), method);
}

// An unchanged URL gets no new entry, because the back button would then appear to do nothing.
function writeHistory(address, method) {
  const url = new URL(address, location.origin + config.prefix);
  history[url.href === location.href ? "replaceState" : method](null, "", url);
  reportLocation();
}

function publishSlices() {
  for (const name of Object.keys(config.slices)) {
    // A request for a hidden second pane would delay the first pane.
    const query = name === "map2-view" && !hasTwoPanes() ? "" : getSlice(name);
    if (publishedSlices[name] === query) continue;
    publishedSlices[name] = query;
    setProps(name, { data: query });
  }
  notifyListeners();
}
