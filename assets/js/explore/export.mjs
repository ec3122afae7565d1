// The Export menu. Plotly saves figures, which the server lays out. The server writes all other files.
import { getMediaUrl } from "../core/config.mjs";
import { onClick } from "../core/controls.mjs";
import { createElement } from "../core/dom.mjs";
import { showFailure } from "../core/job_polling.mjs";
import { getQuery, getSlice } from "../core/url_state.mjs";
import { getSpeed, getStep, player } from "../player/player.mjs";

const OBJECT_URL_LIFETIME_MS = 60_000;

async function downloadFile(path) {
  const response = await fetch(getMediaUrl(path));
  if (!response.ok) return showFailure((await response.json()).error);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(createElement("a"), { href, download: path.split("?")[0].replace(/^clip\//, "") }).click();
  setTimeout(URL.revokeObjectURL, OBJECT_URL_LIFETIME_MS, href);
}

async function downloadFigure(name, format) {
  const figure = await (await fetch(getMediaUrl(`figure/${name}?${getQuery()}`))).json();
  if (figure.error) return showFailure(figure.error);
  const { width, height } = figure.layout;
  return window.Plotly.downloadImage(figure, {
    format,
    width,
    height,
    scale: format === "png" ? 2 : 1,
    filename: name,
  });
}

/** Download the part of the cursor's episode that the reward chart shows. */
function downloadClip(format) {
  const { episode, t, length } = getStep();
  const [firstStep, lastStep] = player.timeline.window.map((tick) => tick - (player.tick - t));
  const query = new URLSearchParams({
    start: Math.max(0, firstStep),
    end: Math.min(length, lastStep + 1),
    rate: getSpeed(),
  });
  return downloadFile(`clip/${episode}.${format}?${query}`);
}

async function disableDuring(button, download) {
  button.disabled = true;
  try {
    await download;
  } finally {
    button.disabled = false;
  }
}

onClick("download", (path, button) => disableDuring(button, downloadFile(path)));

onClick("export", (fileName, button) => {
  if (!player.timeline) return;
  const [name, format] = fileName.split(".");
  if (name === "steps") disableDuring(button, downloadFile(`${fileName}?${getSlice("selection-view")}`));
  else disableDuring(button, name === "clip" ? downloadClip(format) : downloadFigure(name, format));
});
