// Opens and closes the sidebar.
import { isUsingPointer, onClick } from "./controls.mjs";

export const isSidebarOpen = () => document.body.classList.contains("sidebar-open");

export function setSidebarOpen(isOpen) {
  const sidebar = document.getElementById("sidebar");
  const toggleButton = document.querySelector("[data-sidebar=toggle]");
  const hadFocus = sidebar.contains(document.activeElement);
  toggleButton.ariaExpanded = document.body.classList.toggle("sidebar-open", isOpen);
  if (isUsingPointer()) return;
  if (isOpen) sidebar.querySelector("button").focus();
  else if (hadFocus) toggleButton.focus();
}

onClick("sidebar", (action) => setSidebarOpen(action === "toggle" ? !isSidebarOpen() : action === "open"));
