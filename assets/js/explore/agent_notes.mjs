// Saves an agent's description and tags while they are typed. Text stays in localStorage as a draft until
// the server has stored it, so it also survives a server that is down.
import { getMediaUrl } from "../core/config.mjs";
import { createElement, setFieldValue } from "../core/dom.mjs";
import { canStoreDrafts, listDrafts, readDraft, writeDraft } from "../core/drafts.mjs";
import { showFailure } from "../core/job_polling.mjs";
import { onChange } from "../core/url_state.mjs";

const DEBOUNCE_MS = 300;
const RETRY_MS = 3000;
const MAX_BASE_TEXTS = 8;
const FIELDS = ["description", "tags"];
const editors = new Map();

// One field of one agent. `baseTexts` are the values that a save may overwrite: those that this page
// displayed or sent. Any other stored value is another user's edit.
class Editor {
  constructor(agent, field) {
    Object.assign(this, {
      agent,
      field,
      key: `notes/${agent}/${field}`,
      text: null,
      baseTexts: [],
      failure: null,
      savedText: null,
      staleTexts: new Set(),
    });
    Object.assign(this, readDraft(this.key));
  }

  get input() {
    return document.querySelector(`.agent-card[data-agent="${this.agent}"] #card-${this.field}`);
  }

  // The stored text at the time when the server rendered the card.
  get renderedText() {
    return JSON.parse(document.getElementById("card-saved").dataset.stored)[this.field];
  }

  // A card can arrive after the save that outdates it. It must not replace newer text.
  restoreText() {
    const { input, renderedText } = this;
    if (renderedText === this.savedText) this.staleTexts.clear();
    const text = this.text ?? (this.staleTexts.has(renderedText) ? this.savedText : null);
    if (input && text !== null && input.value !== text) setFieldValue(input, text);
  }

  edit(text) {
    if (this.text === null) this.baseTexts = [this.renderedText, ...this.baseTexts.slice(-1)];
    this.text = text;
    this.storeDraft();
    this.scheduleSave(DEBOUNCE_MS);
    showStatus();
  }

  storeDraft() {
    const { agent, field, text, baseTexts } = this;
    writeDraft(this.key, text === null ? null : { agent, field, text, baseTexts });
  }

  scheduleSave(delayMs) {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.save(), delayMs);
  }

  // Requests are sequential, except that an unloading page cannot wait for the one in flight.
  async save({ isUnloading = false } = {}) {
    clearTimeout(this.timer);
    const { field, text, baseTexts } = this;
    if (text === null || (this.isSaving && !isUnloading)) return;
    this.isSaving = true;
    this.isConflictResolved = false;
    // The server may store `text` even if its response is lost.
    this.baseTexts = [...new Set([...baseTexts.slice(0, 2), ...baseTexts.slice(-MAX_BASE_TEXTS), text])];
    this.storeDraft();
    try {
      const response = await fetch(getMediaUrl(`notes/${this.agent}`), {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify({ field, text, base_texts: baseTexts }),
        keepalive: isUnloading,
      });
      if (!response.ok) throw Object.assign(new Error(), { status: response.status });
      const result = await response.json();
      // A request that was sent before the user resolved a conflict reports that conflict again.
      this.failure = result.error && !this.isConflictResolved ? result : null;
      if (!result.error) {
        this.baseTexts = [text];
        this.savedText = text;
        for (const baseText of baseTexts) this.staleTexts.add(baseText);
        if (this.text === text) this.text = null;
        this.storeDraft();
      } else if (this.failure && !this.input) {
        showFailure(`Not saved: ${result.error} You wrote: ${text}`);
        // Without `stored_text` the error is no conflict that reopening the card could resolve.
        if (!("stored_text" in result)) this.discard();
      }
      if (this.text !== null && (this.text !== text || this.isConflictResolved)) this.scheduleSave(0);
    } catch ({ status }) {
      const cause = status ? `the server returned HTTP ${status}` : "the server does not respond";
      this.failure = { error: `${cause}. The text is kept in this browser until it can be saved.` };
      this.scheduleSave(RETRY_MS);
    }
    this.isSaving = false;
    showStatus();
  }

  discard() {
    clearTimeout(this.timer);
    this.text = null;
    this.failure = null;
    this.storeDraft();
  }

  resolveConflict(overwrite) {
    const storedText = this.failure.stored_text;
    if (!overwrite) setFieldValue(this.input, storedText);
    this.baseTexts = [storedText];
    this.isConflictResolved = true;
    if (overwrite) this.save();
    else {
      this.savedText = storedText;
      this.discard();
    }
    showStatus();
  }
}

function getEditor(agent, field) {
  const key = `${agent}/${field}`;
  if (!editors.has(key)) editors.set(key, new Editor(agent, field));
  return editors.get(key);
}

function getVisibleEditors() {
  const agent = document.getElementById("card-saved")?.closest(".agent-card").dataset.agent;
  return agent ? FIELDS.map((field) => getEditor(agent, field)) : [];
}

function showStatus() {
  const [status, visibleEditors] = [document.getElementById("card-saved"), getVisibleEditors()];
  if (!status) return;
  const failedEditor = visibleEditors.find(({ failure }) => failure);
  const isPending = visibleEditors.some(({ text }) => text !== null);
  const isSaved = visibleEditors.some(({ savedText }) => savedText !== null);
  const message = failedEditor
    ? `Not saved: ${failedEditor.failure.error}`
    : isPending
      ? "Saving…"
      : isSaved
        ? "Saved."
        : "";
  if (status.dataset.message === message) return;
  status.textContent = message;
  status.dataset.message = message;
  status.className = `live ${failedEditor ? "error" : "hint"}`;
  if (!failedEditor || !("stored_text" in failedEditor.failure)) return;
  const actions = createElement("div", "flex-between", status);
  for (const [label, overwrite] of [
    ["Use theirs", false],
    ["Replace it with mine", true],
  ]) {
    Object.assign(createElement("button", "outline", actions), {
      textContent: label,
      onclick: () => failedEditor.resolveConflict(overwrite),
    });
  }
}

// In the capture phase: React's handler mutates the DOM, which calls `restoreText` with the previous text.
document.addEventListener(
  "input",
  ({ target }) =>
    getVisibleEditors()
      .find(({ input }) => input === target)
      ?.edit(target.value),
  true,
);

function savePending(options) {
  for (const editor of editors.values()) editor.save(options);
}

document.addEventListener(
  "focusout",
  ({ target }) => target.matches(".card-more :is(input, textarea)") && savePending(),
);
addEventListener("pagehide", () => savePending({ isUnloading: true }));

let hasLoadedDrafts = false;
onChange(() => {
  if (!hasLoadedDrafts && canStoreDrafts()) {
    hasLoadedDrafts = true;
    for (const { agent, field } of listDrafts("notes/")) getEditor(agent, field).save();
  }
  for (const editor of getVisibleEditors()) editor.restoreText();
  showStatus();
});
