// Sends the location of a view that `Workspace.show` opened to the server, where Python reads its selection.
// app/server/view_gateway.py names such a window, and receives the reports.
import { config } from "./config.mjs";

const viewId = window.name.match(/^rlvisitor-view:(\w+)$/)?.[1];

let isSending = false;
let isOutdated = false;
let wasUsed = false;
let getCursor = () => null;

/** Set the function that returns the cursor's `{ episode, t }`, or null if the page has no cursor. */
export function setCursorSource(source) {
  getCursor = source;
}

function getLink() {
  const params = new URLSearchParams(location.search);
  const cursor = getCursor();
  for (const key of cursor ? ["episode", "t"] : []) params.set(key, cursor[key]);
  return `${location.pathname.slice(config.prefix.length)}?${params}`;
}

/** Send the current location. Only one request is in flight, so an older location cannot arrive last. */
export async function reportLocation() {
  if (!viewId || !config.prefix) return;
  isOutdated = true;
  if (isSending) return;
  isSending = true;
  while (isOutdated) {
    const url = `${config.prefix}view/${viewId}?used=${wasUsed}`;
    isOutdated = false;
    wasUsed = false;
    // Job polling already reports a server that has stopped.
    await fetch(url, { method: "POST", body: JSON.stringify({ link: getLink() }) }).catch(() => {});
  }
  isSending = false;
}

function reportUse(event) {
  if (event.repeat) return;
  wasUsed = true;
  reportLocation();
}

for (const type of ["pointerdown", "keydown"]) addEventListener(type, reportUse, { capture: true });
