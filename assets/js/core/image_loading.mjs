// Marks images as loaded. Until then the stylesheet shows a placeholder: a replayed frame can take seconds.
import { queryAll } from "./dom.mjs";
import { onChange } from "./url_state.mjs";

function markLoaded(element) {
  if (element.tagName === "IMG") element.dataset.loaded = "";
}

for (const type of ["load", "error"])
  document.addEventListener(type, ({ target }) => markLoaded(target), true);

// The document gets no event from an image that loaded before it was attached.
onChange(() => {
  for (const image of queryAll('img[src*="/media/"]:not([data-loaded])')) {
    if (image.complete) markLoaded(image);
  }
});
