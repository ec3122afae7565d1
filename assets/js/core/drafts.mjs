// Typed text that the server has not stored yet, in localStorage.

// Workspaces that are served at one address can have equal agent ids. A read-only dashboard has no key.
let workspaceKey = null;
const getStorageKey = (key) => `rlvisitorDraft/${workspaceKey}/${key}`;

export function canStoreDrafts() {
  workspaceKey ??= document.querySelector("[data-draft-key]")?.dataset.draftKey;
  return Boolean(workspaceKey);
}

export const readDraft = (key) =>
  canStoreDrafts() ? JSON.parse(localStorage.getItem(getStorageKey(key))) : null;

export function listDrafts(prefix) {
  return Object.entries(localStorage)
    .filter(([key]) => key.startsWith(getStorageKey(prefix)))
    .map(([, json]) => JSON.parse(json));
}

/** Store `draft` under `key`, or remove the key if `draft` is null. */
export function writeDraft(key, draft) {
  if (!canStoreDrafts()) return;
  if (draft) localStorage.setItem(getStorageKey(key), JSON.stringify(draft));
  else localStorage.removeItem(getStorageKey(key));
}
