// The query box: a combobox that writes the URL key `where` on Enter, and completes names at the caret.
// In a form, its container has the initial text in `data-text`, and `data-store` names the store to send it to.
import { onClick } from "../core/controls.mjs";
import { sendRequest } from "../core/dash.mjs";
import { createElement } from "../core/dom.mjs";
import { onKey } from "../core/keyboard.mjs";
import { getParam, getSlice, onChange, setParams } from "../core/url_state.mjs";
import { findCompletions } from "./query_completion.mjs";

const INPUT_ID = "query-input";
const LIST_ID = "query-options";
const MAX_OPTIONS = 100;

let vocabulary = { columns: [], functions: [], placeholder: "Query the steps" };
let input = null;
let list = null;
// The value of `where` that was last copied into the input. Other changes of the URL keep the edited text.
let syncedText = null;
let completions = null;
let activeIndex = -1;

export function setQueryVocabulary(data) {
  vocabulary = data ?? vocabulary;
  if (input) input.placeholder = vocabulary.placeholder;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function createInput(container) {
  input = setAttributes(createElement("input", "", container), {
    id: INPUT_ID,
    role: "combobox",
    placeholder: vocabulary.placeholder,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    "aria-label": "Query",
    "aria-autocomplete": "list",
    "aria-controls": LIST_ID,
    "aria-describedby": "query-error",
  });
  list = setAttributes(createElement("ul", "", container), { id: LIST_ID, role: "listbox", tabindex: "-1" });
  input.addEventListener("input", handleInput);
  input.addEventListener("keydown", handleKey);
  input.addEventListener("click", () => updateOptions(!input.value));
  input.addEventListener("blur", closeOptions);
  // Cancelling mousedown keeps the focus in the input.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  list.addEventListener("click", ({ target }) => {
    const index = [...list.children].indexOf(target.closest("li"));
    if (index >= 0) acceptOption(index);
  });
  syncedText = null;
  if (container.dataset.store) input.focus();
}

function updateEditedState() {
  input.closest("#query-box").classList.toggle("edited", input.value.trim() !== syncedText.trim());
}

function closeOptions() {
  completions = null;
  list.hidden = true;
  input.ariaExpanded = "false";
  setActiveOption(-1);
}

/** Display the options at the caret. Without a partial token, they are displayed only if `isRequested`. */
function updateOptions(isRequested = false) {
  const result = findCompletions(vocabulary, input.value, input.selectionStart);
  const options = result.options.slice(0, MAX_OPTIONS);
  const isComplete = options[0]?.text === input.value.slice(result.start, result.end);
  if (!options.length || !(isRequested || (result.isExpected && !isComplete))) return closeOptions();
  completions = { ...result, options };
  list.replaceChildren(...options.map(createOptionElement));
  list.hidden = false;
  list.scrollTop = 0;
  input.ariaExpanded = "true";
  setActiveOption(-1);
}

function createOptionElement({ text, hint = "" }, index) {
  const item = setAttributes(createElement("li"), { id: `${LIST_ID}-${index}`, role: "option" });
  createElement("span", "", item).textContent = text;
  createElement("small", "", item).textContent = hint;
  return item;
}

function setActiveOption(index) {
  activeIndex = index;
  for (const [itemIndex, item] of [...list.children].entries()) item.ariaSelected = itemIndex === index;
  if (index < 0) return input.removeAttribute("aria-activedescendant");
  input.setAttribute("aria-activedescendant", list.children[index].id);
  list.children[index].scrollIntoView({ block: "nearest" });
}

function acceptOption(index) {
  const { options, start, end } = completions;
  const { text, suffix = "" } = options[index];
  const hasSuffix = input.value.startsWith(suffix, end);
  input.setRangeText(text + suffix, start, hasSuffix ? end + suffix.length : end, "end");
  closeOptions();
  updateEditedState();
}

function applyQuery() {
  closeOptions();
  const { store } = input.parentElement.dataset;
  if (store) sendRequest(store, { expression: input.value });
  else setParams({ where: input.value.trim() || null });
}

function handleInput() {
  updateEditedState();
  updateOptions();
}

function moveActiveOption(offset) {
  if (!completions) updateOptions(true);
  if (!completions) return;
  const optionCount = completions.options.length;
  setActiveOption(
    offset > 0 ? (activeIndex + 1) % optionCount : (Math.max(activeIndex, 0) || optionCount) - 1,
  );
}

function handleKey(event) {
  const { key, shiftKey, isComposing } = event;
  if (isComposing) return;
  const isTabCompletion =
    key === "Tab" && !shiftKey && completions && (completions.isExpected || activeIndex >= 0);
  if (key === "ArrowDown" || key === "ArrowUp") moveActiveOption(key === "ArrowDown" ? 1 : -1);
  else if (isTabCompletion || (key === "Enter" && activeIndex >= 0)) acceptOption(Math.max(activeIndex, 0));
  else if (key === "Enter") applyQuery();
  else if (key === "Escape" && completions) closeOptions();
  else if (key === "Escape") input.blur();
  else {
    // The options would replace a range that the caret has left.
    if (["ArrowLeft", "ArrowRight", "Home", "End"].includes(key)) closeOptions();
    return;
  }
  event.preventDefault();
}

onChange(() => {
  const container = document.getElementById("query-field");
  if (!container) return;
  if (!container.firstChild) createInput(container);
  const text = container.dataset.text ?? getParam("where", "");
  if (text !== syncedText) {
    syncedText = text;
    if (input.value.trim() !== text) input.value = text;
    closeOptions();
  }
  updateEditedState();
});

onClick("applyQuery", applyQuery);

onClick("saveQuery", () => sendRequest("label-request", { verb: "query", query: getSlice("query-view") }));

onClick("loadQuery", (text, button) => {
  button.closest("details").open = false;
  input.value = text;
  applyQuery();
});

onKey((key) => {
  if (key !== "/" || !input?.isConnected) return false;
  input.focus();
  return true;
});
