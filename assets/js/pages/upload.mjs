// Streams a chosen or dropped file to the server. Dash's upload component would hold it in memory as base64.
import { getMediaUrl } from "../core/config.mjs";
import { onClick } from "../core/controls.mjs";
import { setProps } from "../core/dash.mjs";
import { createElement } from "../core/dom.mjs";
import { setSidebarOpen } from "../core/sidebar.mjs";

const showError = (message) => setProps("import-error", { children: message });

async function uploadFile(file) {
  if (!file) return;
  const dropZone = document.querySelector("[data-upload]");
  dropZone.disabled = true;
  try {
    const request = { method: "POST", body: file, headers: { "Content-Type": "application/octet-stream" } };
    const response = await fetch(getMediaUrl(`upload?${new URLSearchParams({ name: file.name })}`), request);
    const { path, error } = await response.json();
    if (error) showError(error);
    else setProps("import-upload", { data: { path } });
  } catch {
    showError(`${file.name} could not be uploaded. For a directory or a large file, give its path.`);
  }
  dropZone.disabled = false;
}

onClick("upload", (accept) => {
  const fileInput = Object.assign(createElement("input"), { type: "file", accept });
  fileInput.addEventListener("change", () => uploadFile(fileInput.files[0]));
  fileInput.click();
});

// Accept a drop anywhere on the page. The browser would otherwise navigate to the file.
const isFileDrag = (event) =>
  event.dataTransfer?.types.includes("Files") && !event.target.closest("#label-upload");
document.addEventListener("dragover", (event) => isFileDrag(event) && event.preventDefault());
document.addEventListener("drop", (event) => {
  if (!isFileDrag(event)) return;
  event.preventDefault();
  setSidebarOpen(true);
  uploadFile(event.dataTransfer.files[0]);
});
