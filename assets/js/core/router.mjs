// Client-side navigation between pages.
import { config } from "./config.mjs";
import { onClick } from "./controls.mjs";
import { sendRequest } from "./dash.mjs";
import { queryAll } from "./dom.mjs";
import {
  getParam,
  getParamList,
  getQuery,
  getSlice,
  loadParams,
  notifyListeners,
  pushAddress,
} from "./url_state.mjs";

// Scripts update these elements at every frame, and they hold no controls.
const SCRIPT_RENDERED =
  "#step-detail, #step-number, #tracks, #tracks-step, #map-hover, #job-tray, #query-options, .plot, .live";

const lastQueryByPage = {};

export function startRouter() {
  addEventListener("popstate", () => showCurrentPage());
  // Controls that Dash renders take their state from the URL.
  new MutationObserver((mutations) => {
    if (mutations.some(({ target }) => !target.closest(SCRIPT_RENDERED))) notifyListeners();
  }).observe(document.getElementById("stage"), { childList: true, subtree: true });
  // A dialog is appended to the body.
  new MutationObserver(notifyListeners).observe(document.body, { childList: true });
  showCurrentPage();
}

/** Show the page of the current location. With `force`, request its layout even if it is already shown. */
export function showCurrentPage({ force = false } = {}) {
  lastQueryByPage[document.body.dataset.page] = getQuery();
  const page = location.pathname.slice(config.prefix.length).replace(/\/$/, "") || config.home;
  loadParams();
  if (!force && document.body.dataset.page === page) return;
  document.body.dataset.page = page;
  for (const link of queryAll("nav [data-page]")) {
    link.ariaCurrent = link.dataset.page === page.split("/")[0] ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · rlvisitor`;
  }
  sendRequest("route", { page });
}

export function navigate(address) {
  pushAddress(address.replace(/\?$/, ""));
  showCurrentPage();
}

/** Return the one category of `column` that the URL key `focus` selects, or null if it has none or several. */
function getOnlyFocusedKey(column) {
  const tokens = getParamList("focus").filter((token) => token.startsWith(`${column}:`));
  return tokens.length === 1 ? tokens[0].slice(column.length + 1) : null;
}

/** Return the last query of `page`, updated to the current environment and the one selected agent and condition. */
function getPageQuery(page) {
  if (page === document.body.dataset.page) return getQuery();
  const env = getParam("env");
  const agentKey = config.agentKeys[page];
  const lastParams = new URLSearchParams(lastQueryByPage[page]);
  const isOutdated = env && (lastParams.get("env") ?? env) !== env && (page === "explore" || agentKey);
  const params = isOutdated ? new URLSearchParams() : lastParams;
  if (env) params.set("env", env);
  const [agentId, conditionName] = ["agent", "condition"].map(getOnlyFocusedKey);
  if (agentKey && conditionName) params.set("condition", conditionName);
  if (agentKey && agentId && ![...params.values()].includes(agentId)) {
    params.set(agentKey, agentId);
    for (const key of config.dependentKeys[agentKey] ?? []) params.delete(key);
  }
  return params.toString();
}

onClick("correct", () => navigate(`teach/correct?${getSlice("selection-view")}`));
onClick("route", (_, link, event) => {
  if (event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  navigate(link.href + (link.dataset.page ? `?${getPageQuery(link.dataset.page)}` : ""));
});
