// Restores the keyboard focus after Dash has replaced a panel's controls.
import { isUsingPointer } from "./controls.mjs";
import { queryAll } from "./dom.mjs";
import { onChange } from "./url_state.mjs";

// The focused element, with the child indices that lead to it from the nearest ancestor that has an id.
let savedFocus = null;

function locateElement(element) {
  const childIndices = [];
  let ancestor = element;
  for (; ancestor.parentElement && !ancestor.id; ancestor = ancestor.parentElement) {
    childIndices.unshift([...ancestor.parentElement.children].indexOf(ancestor));
  }
  return { element, ancestorId: ancestor.id, childIndices };
}

document.addEventListener("focusin", ({ target }) => {
  for (const menu of queryAll(".popover-menu[open]")) menu.open = isUsingPointer() || menu.contains(target);
  savedFocus = isUsingPointer() ? null : locateElement(target);
});

document.addEventListener("focusout", ({ target }) => {
  queueMicrotask(() => {
    if (target.isConnected && savedFocus?.element === target) savedFocus = null;
  });
});

onChange(() => {
  if (!savedFocus || savedFocus.element.isConnected) return;
  if (isUsingPointer() || document.activeElement !== document.body) return;
  const { element, ancestorId, childIndices } = savedFocus;
  const replacement = childIndices.reduce(
    (parent, index) => parent?.children[index],
    document.getElementById(ancestorId),
  );
  if (replacement?.tagName === element.tagName) replacement.focus({ preventScroll: true });
});
