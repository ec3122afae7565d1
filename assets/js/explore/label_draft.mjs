// Keeps the text of the label dialog as a draft until Save or Cancel, and reopens the dialog with it.
import { getStoreData, sendRequest, setProps } from "../core/dash.mjs";
import { readDraft, writeDraft } from "../core/drafts.mjs";
import { onChange } from "../core/url_state.mjs";

const DRAFT_KEY = "label";

let lastContainer = null;

const getFieldValue = (id) => document.getElementById(id).value;

// The draft is removed first, so that a reload just after the dialog has closed does not reopen it.
export function closeLabelDialog(closedAt) {
  if (!closedAt) return;
  writeDraft(DRAFT_KEY, null);
  setProps("label-dialog", { is_open: false });
}

document.addEventListener("input", ({ target }) => {
  if (!target.matches("#label-name, #label-note")) return;
  const request = getStoreData("label-request");
  // For an edit, the store holds the label's content hash, which detects another user's change.
  const stamp = request.verb === "edit" ? getStoreData("label-target") : null;
  const draft = { name: getFieldValue("label-name"), note: getFieldValue("label-note"), stamp };
  writeDraft(DRAFT_KEY, { ...request, draft });
  setProps("label-dialog", { keyboard: false, backdrop: "static" });
});

onChange(() => {
  const container = document.querySelector("[data-draft-key]");
  if (!container || container === lastContainer) return;
  lastContainer = container;
  const request = readDraft(DRAFT_KEY);
  if (request) sendRequest("label-request", request);
});
