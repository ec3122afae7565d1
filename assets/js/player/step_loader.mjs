// Fetches and caches the data of steps. Each function returns a download: `{ promise, value }`, in which
// `value` is set once the response has arrived.
import { getMediaUrl } from "../core/config.mjs";
import { getParam } from "../core/url_state.mjs";

const STEPS_PER_BLOCK = 64; // As in app/server/routes/media.py.
const CACHE_SIZE = 400;
const ERROR_TTL_MS = 2000;

export const NO_DOWNLOAD = { value: null, promise: null };

// In the order of last use.
const downloads = new Map();

function startDownload(path, decode) {
  const download = {};
  download.promise = fetch(getMediaUrl(path))
    .then(decode)
    .catch((error) => {
      setTimeout(() => downloads.delete(path), ERROR_TTL_MS);
      return { error: error.message };
    })
    .then((value) => {
      download.value = value;
    });
  return download;
}

function getDownload(path, decode) {
  const download = downloads.get(path) ?? startDownload(path, decode);
  downloads.delete(path);
  downloads.set(path, download);
  if (downloads.size > CACHE_SIZE) downloads.delete(downloads.keys().next().value);
  return download;
}

const decodeJson = (response) => response.json();
const decodeImage = async (response) =>
  response.ok ? createImageBitmap(await response.blob()) : response.json();

export function loadAttribution({ episode, t }) {
  const query = new URLSearchParams({ method: getParam("explain"), target: getParam("target", "") });
  return getDownload(`attribution/${episode}/${t}?${query}`, async (response) => {
    const attribution = await response.json();
    return {
      ...attribution,
      bitmap: attribution.image && (await decodeImage(await fetch(attribution.image))),
    };
  });
}

/** Load the coordinates of an episode's steps in the embedding that `paneData` describes. */
export function loadTrajectory(env, { episode, length }, paneData = {}) {
  const { map = "", pendingEpisodeCount = "" } = paneData;
  const query = `env=${encodeURIComponent(env)}&map=${map}&version=${pendingEpisodeCount}&length=${length}`;
  return getDownload(`track/${episode}?${query}`, decodeJson);
}

/** Load a step's image, and the block of values in which it has the index `row`. */
export function loadStep({ env, hasImageObservations, scope = "" }, { episode, t, length }, hasFrames) {
  const imageKind = hasFrames ? getParam("picture", "frame") : "observation";
  const query = `env=${encodeURIComponent(env)}&picture=${imageKind}&length=${length}&scope=${scope}`;
  const block = getDownload(`steps/${episode}/${Math.floor(t / STEPS_PER_BLOCK)}?${query}`, decodeJson);
  const hasImage = imageKind === "frame" || hasImageObservations;
  const image = hasImage ? getDownload(`${imageKind}/${episode}/${t}.png`, decodeImage) : NO_DOWNLOAD;
  return { t, imageKind, row: t % STEPS_PER_BLOCK, downloads: { block, image } };
}
