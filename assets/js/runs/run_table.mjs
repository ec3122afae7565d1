// The sortable table of groups and their runs, from components/runs/table.py.
import { onClick } from "../core/controls.mjs";
import { appendIconButton, appendText, createElement } from "../core/dom.mjs";
import { getParam, onChange, setParams } from "../core/url_state.mjs";
import { highlightRun, selectCheckpoint } from "./charts.mjs";
import { openRunEditor } from "./run_editor.mjs";
import { appendVisibilityCheckbox, syncVisibilityCheckboxes } from "./visibility.mjs";

const NAME_COLUMN = { key: "name", title: "Name", tooltip: "" };
const compareTexts = new Intl.Collator("en", { numeric: true }).compare;

let tableData = null;
let tableJson = "";

function getSort() {
  const text = getParam("sort", "");
  return { key: text.replace(/^-/, ""), sign: text.startsWith("-") ? -1 : 1 };
}

function sortRows(rows) {
  const { key, sign } = getSort();
  const index = tableData.columns.findIndex((column) => column.key === key);
  if (index < 0 && key !== NAME_COLUMN.key) return rows;
  return rows.toSorted((...pair) => {
    const [first, second] = pair.map((row) => (index < 0 ? row.name : row.cells[index][1]));
    if (first === null || second === null) return (first === null) - (second === null);
    const areNumbers = typeof first === "number" && typeof second === "number";
    return sign * (areNumbers ? first - second : compareTexts(first, second));
  });
}

function appendHeader(table) {
  const row = table.createTHead().insertRow();
  const sort = getSort();
  for (const { key, title, tooltip } of [NAME_COLUMN, ...tableData.columns]) {
    const cell = createElement("th", "", row);
    if (key === sort.key) cell.ariaSort = sort.sign < 0 ? "descending" : "ascending";
    const content = createElement("div", "", cell);
    const tokens = tableData.groups.flatMap(({ runs }) => runs.map(({ token }) => token));
    if (key === NAME_COLUMN.key) appendVisibilityCheckbox(content, tokens, "all runs");
    Object.assign(appendText(content, "button", title), { title: tooltip }).dataset.sort = key;
  }
}

/** Append the row of `group`, or that of its `run`. */
function appendRow(body, group, run = null) {
  const { name, note, colour, cells } = run ?? group;
  const row = Object.assign(body.insertRow(), { className: run ? "member-row" : "group-row" });
  const content = createElement("div", "", row.insertCell());
  appendVisibilityCheckbox(
    content,
    (run ? [run] : group.runs).map(({ token }) => token),
    name,
    colour,
  );
  const label = appendText(content, run ? "button" : "b", name, "name");
  label.title = run ? `Replay the last checkpoint of ${name}` : name;
  appendText(content, "small", note);
  const editButton = appendIconButton(content, "pen", run ? `Rename or move ${name}` : `Rename ${name}`);
  editButton.classList.add("if-writable");
  editButton.addEventListener("click", () => openRunEditor(run ? "run" : "group", tableData, group, run));
  for (const [text] of cells) appendText(row, "td", text).title = text;
  if (!run) return;
  label.addEventListener("click", (event) => selectCheckpoint(run.checkpoint, event));
  row.addEventListener("pointerenter", () => highlightRun(run.id));
  row.addEventListener("pointerleave", () => highlightRun(null));
}

function renderTable() {
  const container = document.getElementById("run-table");
  const key = getParam("sort", "") + tableJson;
  if (!container || !tableData || container.renderedKey === key) return;
  container.renderedKey = key;
  const focusedSortKey = document.activeElement?.dataset.sort;
  const table = createElement("table");
  appendHeader(table);
  for (const group of sortRows(tableData.groups)) {
    const body = table.createTBody();
    // A group that is named after its only run needs no row of its own.
    if (group.runs.length > 1 || group.name !== group.runs[0].name) appendRow(body, group);
    for (const run of sortRows(group.runs)) appendRow(body, group, run);
  }
  container.replaceChildren(table);
  if (focusedSortKey) table.querySelector(`[data-sort="${CSS.escape(focusedSortKey)}"]`)?.focus();
  syncVisibilityCheckboxes();
}
onChange(() => document.getElementById("run-table")?.renderedKey && renderTable());

export function showRunTable(data) {
  [tableData, tableJson] = [data, JSON.stringify(data)];
  renderTable();
}

// Each click moves to the next order: descending, ascending, and the order of recording.
onClick("sort", (key) => {
  const orders = [`-${key}`, key, null];
  setParams({ sort: orders[orders.indexOf(getParam("sort") ?? "") + 1] });
});
onClick("edit", (kind) => tableData && openRunEditor(kind, tableData));
