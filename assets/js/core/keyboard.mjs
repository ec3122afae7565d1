// Keyboard shortcuts, and the handling of Escape on every page.
import { isSidebarOpen, setSidebarOpen } from "./sidebar.mjs";

const TEXT_FIELDS = "input:not([type=range]), textarea, select";
const BUTTONS = "button, summary, [role=button]";

/**
 * Call `handler(key, event)` for each key press outside dialogs, except for Space on a button.
 *
 * @param handler Returns whether it used the key. Letters are passed in lower case.
 * @param ignoredSelector The elements whose key presses are not shortcuts.
 */
export function onKey(handler, ignoredSelector = TEXT_FIELDS) {
  document.addEventListener("keydown", (event) => {
    const { target, key = "" } = event;
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.closest(`${ignoredSelector}, .modal`) || (key === " " && target.closest(BUTTONS))) return;
    if (handler(key.length === 1 ? key.toLowerCase() : key, event)) event.preventDefault();
  });
}

/** Close the open menu, or else the sidebar, and return whether either was open. */
function closeTopLayer(focusedElement) {
  const menu = document.querySelector(".popover-menu[open]");
  if (menu) {
    if (menu.contains(focusedElement)) menu.firstChild.focus();
    menu.open = false;
    return true;
  }
  if (!isSidebarOpen()) return false;
  setSidebarOpen(false);
  return true;
}

// Registered before any `onKey` handler, so that Escape reaches the page only if it closed nothing.
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if ((key === " " || key === "Enter") && target.matches("[role=button]")) {
    target.click();
    event.preventDefault();
  } else if (key === "Escape" && !target.closest(".modal") && closeTopLayer(target)) {
    event.preventDefault();
  }
});
