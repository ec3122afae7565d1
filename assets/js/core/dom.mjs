// DOM helpers.

export function createElement(tag, className, parent) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  return parent ? parent.appendChild(element) : element;
}

export const appendText = (parent, tag, text, className = "") =>
  Object.assign(createElement(tag, className, parent), { textContent: text });

/** Append the equivalent of `build_icon_button` in components/common/controls.py. */
export function appendIconButton(parent, iconName, tooltip) {
  const button = createElement("button", "quiet square", parent);
  createElement("i", `icon icon-${iconName}`, button);
  return Object.assign(button, { type: "button", title: tooltip, ariaLabel: tooltip });
}

export const queryAll = (selector) => [...document.querySelectorAll(selector)];

/** Set a field's value through the native setter. React would revert a plain assignment. */
export function setFieldValue(field, text) {
  Object.getOwnPropertyDescriptor(Object.getPrototypeOf(field), "value").set.call(field, text);
  field.dispatchEvent(new Event("input", { bubbles: true }));
}
