// The dialog that renames and regroups runs. It is outside the table, so a redraw keeps what is typed.
import { setProps } from "../core/dash.mjs";
import { appendText, createElement } from "../core/dom.mjs";
import { getHiddenTokens } from "./visibility.mjs";

// The open dialog's elements, its environment, and the edits that the server has not confirmed yet.
let editor = null;

function appendField(form, label, value, suggestions = []) {
  const field = appendText(form, "label", label, "field");
  const input = Object.assign(createElement("input", "form-control", field), { value, autocomplete: "off" });
  if (suggestions.length) {
    const list = Object.assign(createElement("datalist", "", form), { id: "group-names" });
    list.append(...suggestions.map((name) => new Option(name)));
    input.setAttribute("list", list.id);
  }
  return input;
}

// Each function fills a form, and returns the function that lists the edits of `RunEdit` in run_table.py for
// each submit button, by its label.
const FORMS = {
  group(form, _, group) {
    appendText(form, "h2", "Rename the group");
    const name = appendField(form, "Name", group.name);
    return { Save: () => [{ verb: "rename-group", group: group.name, name: name.value }] };
  },
  run(form, groups, group, run) {
    appendText(form, "h2", "Rename or move the run");
    const name = appendField(form, "Name", run.name);
    const groupName = appendField(
      form,
      "Group",
      group.name,
      groups.map((other) => other.name),
    );
    appendText(
      form,
      "p",
      "A new group name creates that group. An empty field restores its default.",
      "hint",
    );
    const listEdits = () =>
      [
        name.value !== run.name && { verb: "rename-run", runs: [run.id], name: name.value },
        groupName.value !== group.name && { verb: "move", runs: [run.id], name: groupName.value },
      ].filter(Boolean);
    return { Save: listEdits };
  },
  move(form, groups) {
    const hiddenTokens = getHiddenTokens();
    const runs = groups.flatMap((group) => group.runs).filter(({ token }) => !hiddenTokens.has(token));
    appendText(form, "h2", `Group ${runs.length} selected ${runs.length === 1 ? "run" : "runs"}`);
    if (!runs.length) {
      appendText(form, "p", "First select the runs to group in the table.");
      return {};
    }
    const name = appendField(
      form,
      "Group",
      "",
      groups.map((group) => group.name),
    );
    name.required = true;
    return { Move: () => [{ verb: "move", runs: runs.map(({ id }) => id), name: name.value }] };
  },
  reset(form) {
    appendText(form, "h2", "Reset");
    appendText(form, "p", "Discard this environment's changes to groups, or the names given to its runs.");
    return {
      "Reset run names": () => [{ verb: "reset-names" }],
      "Reset groups": () => [{ verb: "reset-groups" }],
    };
  },
};

function sendNextEdit() {
  const edit = editor.pendingEdits.shift();
  if (!edit) return editor.dialog.close();
  editor.sentAt = Date.now();
  setProps("run-edit", { data: { ...edit, env: editor.env, at: editor.sentAt } });
}

/** Open the form `kind` of `FORMS`, for a group or a run of the table's data. */
export function openRunEditor(kind, { env, groups }, group, run) {
  const dialog = createElement("dialog", "run-editor live", document.getElementById("curves"));
  const form = createElement("form", "", dialog);
  const actions = FORMS[kind](form, groups, group, run);
  const error = Object.assign(createElement("p", "error", form), { role: "alert" });
  const footer = createElement("footer", "", form);
  Object.assign(appendText(footer, "button", "Cancel", "outline"), {
    type: "button",
    onclick: () => dialog.close(),
  });
  for (const label of Object.keys(actions))
    appendText(footer, "button", label, kind === "reset" ? "danger" : "primary");
  editor = { dialog, error, env, pendingEdits: [], sentAt: null };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    editor.pendingEdits = actions[event.submitter.textContent]();
    sendNextEdit();
  });
  dialog.addEventListener("close", () => dialog.remove());
  dialog.showModal();
  form.querySelector("input")?.select();
}

export function showRunEditResult(result) {
  if (!result || result.request.at !== editor?.sentAt) return;
  editor.error.textContent = result.error ?? "";
  if (!result.error) sendNextEdit();
}
