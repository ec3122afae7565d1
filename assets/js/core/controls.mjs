// Two-way binding between the URL state and the controls, which declare their keys in data attributes.
import { config } from "./config.mjs";
import { sendRequest } from "./dash.mjs";
import { createElement, queryAll } from "./dom.mjs";
import { getParam, getParamList, onChange, setParams, toggleParamItem } from "./url_state.mjs";

const clickHandlers = {};
let isPointerInput = false;

/** Whether the last input event came from a pointer, and not from the keyboard. */
export const isUsingPointer = () => isPointerInput;

/** Call `handler(value, element, event)` for a click on a button or link with the attribute `data-NAME`. */
export function onClick(name, handler) {
  clickHandlers[name] = handler;
}

const parseEntry = (json) => Object.entries(JSON.parse(json))[0];
const setPressed = (element, isPressed) => element.setAttribute("aria-pressed", isPressed);

function syncControls() {
  for (const control of queryAll("[data-view]")) {
    const validValues = [...control.children].map((option) => option.dataset.choice ?? option.value);
    const requestedValue = getParam(control.dataset.view);
    const value = validValues.includes(requestedValue) ? requestedValue : control.dataset.default;
    if (control.tagName === "SELECT") control.value = value;
    else for (const option of control.children) setPressed(option, option.dataset.choice === value);
  }
  for (const control of queryAll("[data-switch]")) {
    setPressed(control, getParam(control.dataset.switch) !== "false");
  }
  for (const control of queryAll("[data-toggle]")) {
    const [key, item] = parseEntry(control.dataset.toggle);
    setPressed(control, getParamList(key).includes(item));
  }
  const focusItems = getParamList("focus");
  for (const row of queryAll("[data-selects]")) {
    row.ariaCurrent = JSON.parse(row.dataset.selects).every((item) => focusItems.includes(item)) || null;
  }
  for (const container of queryAll("[data-search]")) {
    const input = container.firstChild || createElement("input", "", container);
    const label = container.dataset.search;
    Object.assign(input, { type: "search", placeholder: label, ariaLabel: label });
    if (input.value !== getParam("find", "")) input.value = getParam("find", "");
  }
}
onChange(syncControls);

onClick("set", (json) => setParams(JSON.parse(json)));
onClick("switch", (key) => setParams({ [key]: getParam(key) === "false" ? null : "false" }));
onClick("choice", (value, option) => {
  const { view: key, default: defaultValue } = option.parentElement.dataset;
  setParams({ [key]: value === defaultValue ? null : value });
});
onClick("toggle", (json) => toggleParamItem(...parseEntry(json)));
onClick("drop", (json) => {
  const [key, index] = parseEntry(json);
  setParams({ [key]: getParamList(key).toSpliced(index, 1) });
});
onClick("send", (json) => sendRequest(...parseEntry(json)));

document.addEventListener("click", (event) => {
  for (const menu of queryAll(".popover-menu[open]")) {
    if (!menu.contains(event.target) || event.target.closest(".guide .popover-content button"))
      menu.open = false;
  }
  const element = event.target.closest("button, a");
  const name = element && Object.keys(clickHandlers).find((key) => key in element.dataset);
  if (!name) return;
  clickHandlers[name](element.dataset[name], element, event);
  // After a mouse click, Space should start playback, and not press the button again.
  if (event.detail) element.blur();
});

for (const type of ["pointerdown", "keydown"]) {
  const recordInputType = () => {
    isPointerInput = type === "pointerdown";
  };
  document.addEventListener(type, recordInputType, true);
}

document.addEventListener("change", ({ target }) => {
  const { view: key, default: defaultValue } = target.dataset;
  if (!key) return;
  const canOmitKey = target.value === defaultValue && !config.explicitKeys.includes(key);
  setParams({ [key]: canOmitKey ? null : target.value });
  if (isPointerInput) target.blur();
});

document.addEventListener("input", ({ target }) => {
  if (target.parentElement.dataset.search) {
    setParams({ find: target.value || null, page: null }, { replace: true });
  }
});
