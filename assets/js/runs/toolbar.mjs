// The controls above the charts: the metric picker, the smoothing slider and the legend.
import { onClick } from "../core/controls.mjs";
import { appendText, createElement, queryAll } from "../core/dom.mjs";
import { getParam, getParamList, onChange, setParams } from "../core/url_state.mjs";
import { appendVisibilityCheckbox, syncVisibilityCheckboxes } from "./visibility.mjs";

const MAX_LISTED_METRICS = 200;
const MAX_LEGEND_RUN_COUNT = 12;
const MAX_SMOOTHING = 0.999;

let metrics = [];
// The server chooses the charts while the URL names none.
let displayedNames = [];

const getChartNames = () => (getParam("metric") ? getParamList("metric") : displayedNames);
const getSection = ({ kind, name }) =>
  kind === "recorded"
    ? "Recorded at each checkpoint"
    : `Logged${name.includes("/") ? `: ${name.split("/")[0]}` : ""}`;

function toggleChart(name) {
  const names = getChartNames();
  setParams({ metric: names.includes(name) ? names.filter((other) => other !== name) : [...names, name] });
}

function syncMetricCheckboxes() {
  const names = getChartNames();
  const maxCount = Number(document.getElementById("curves").dataset.maxCharts);
  for (const checkbox of queryAll("#metric-picker [type=checkbox]")) {
    checkbox.checked = names.includes(checkbox.value);
    checkbox.disabled = checkbox.checked ? names.length === 1 : names.length >= maxCount;
    checkbox.title = checkbox.disabled ? `There are 1 to ${maxCount} charts` : "";
  }
}

function renderMetricList() {
  const [search, list] = document.getElementById("metric-picker").children;
  const words = search.value.toLowerCase().split(/\s+/);
  const matches = metrics.filter(({ name, title }) =>
    words.every((word) => `${name} ${title}`.toLowerCase().includes(word)),
  );
  list.replaceChildren();
  for (const [section, members] of Map.groupBy(matches.slice(0, MAX_LISTED_METRICS), getSection)) {
    appendText(list, "h3", section);
    for (const { name, title } of members) {
      const checkbox = Object.assign(createElement("input"), { type: "checkbox", value: name });
      checkbox.addEventListener("change", () => toggleChart(name));
      createElement("label", "", list).append(checkbox, title);
    }
  }
  const omittedCount = matches.length - MAX_LISTED_METRICS;
  if (omittedCount > 0) appendText(list, "small", `Search to list the other ${omittedCount}.`);
  if (!matches.length) appendText(list, "small", "No metric matches.");
  syncMetricCheckboxes();
}

function createMetricPicker(picker) {
  const search = createElement("input", "form-control", picker);
  Object.assign(search, { type: "search", placeholder: "Search metrics", ariaLabel: "Search metrics" });
  search.addEventListener("input", renderMetricList);
  search.addEventListener("keydown", ({ key }) => key === "Enter" && picker.querySelector("label")?.click());
  picker
    .closest("details")
    .addEventListener("toggle", ({ newState }) => newState === "open" && search.focus());
  createElement("div", "", picker);
  appendText(picker, "button", "Default charts", "link").dataset.set = '{"metric": null}';
}

// The slider is linear in the logarithm of the window's length, which is 1 / (1 - weight).
const toWeight = (position) => Number((1 - (1 - MAX_SMOOTHING) ** position).toFixed(position > 0.55 ? 3 : 2));
const toPosition = (weight) => Math.log(1 - weight) / Math.log(1 - MAX_SMOOTHING);

function createSmoothingSlider(container) {
  const slider = Object.assign(createElement("input", "", container), { type: "range", max: 1, step: 0.025 });
  const output = createElement("output", "", container);
  slider.addEventListener("input", () => {
    output.value = toWeight(slider.value);
  });
  // The player would take the arrow keys.
  slider.addEventListener("keydown", (event) => event.stopPropagation());
  slider.addEventListener("change", () => setParams({ smoothing: toWeight(slider.value) || null }));
}

function syncToolbar() {
  const [slider, output] = document.getElementById("smoothing")?.children ?? [];
  if (!slider) return;
  const requestedWeight = Number(getParam("smoothing"));
  const weight = requestedWeight >= 0 && requestedWeight < 1 ? requestedWeight : 0;
  if (!slider.matches(":active")) {
    if (toWeight(slider.value) !== weight) slider.value = toPosition(weight);
    output.value = weight;
  }
  document.getElementById("curves-toolbar").classList.toggle("zoomed", Boolean(getParam("steps")));
  syncMetricCheckboxes();
}
onChange(syncToolbar);

function renderLegend(legend, groups) {
  const runs = groups.flatMap(({ members }) => members);
  const entries = getParam("lines") === "runs" && runs.length <= MAX_LEGEND_RUN_COUNT ? runs : groups;
  const key = JSON.stringify(entries);
  if (legend.renderedKey === key) return;
  legend.renderedKey = key;
  legend.replaceChildren();
  for (const { name, colour, token, members = [{ token }] } of entries) {
    const tokens = members.map((member) => member.token);
    const label = Object.assign(createElement("label", "", legend), { title: name });
    appendVisibilityCheckbox(label, tokens, name, colour);
    appendText(label, "span", name);
  }
  syncVisibilityCheckboxes();
}

/** Apply the server's data. The controls are kept, with their focus and typed text. */
export function updateToolbar(data) {
  const picker = document.getElementById("metric-picker");
  const isNew = !picker.firstChild;
  const hasNewMetrics = JSON.stringify(metrics) !== JSON.stringify(data.metrics);
  metrics = data.metrics;
  displayedNames = data.charts.map(({ name }) => name);
  if (isNew) {
    createMetricPicker(picker);
    createSmoothingSlider(document.getElementById("smoothing"));
  }
  if (isNew || hasNewMetrics) renderMetricList();
  renderLegend(document.getElementById("curves-legend"), data.groups);
  syncToolbar();
}

onClick("removeChart", toggleChart);
