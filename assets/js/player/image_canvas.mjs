// Draws a step's image on a canvas. Browsers scale a canvas with low quality, so an enlarged image is shown
// pixelated, and a strongly reduced one is downsampled first to preserve its thin lines.

const MIN_PIXELATED_SCALE = 1.3;

const imageByCanvas = new WeakMap();
const sizeByCanvas = new WeakMap();

function paintCanvas(canvas) {
  const image = imageByCanvas.get(canvas);
  const displaySize = sizeByCanvas.get(canvas) ?? image;
  const scale =
    devicePixelRatio * Math.min(displaySize.width / image.width, displaySize.height / image.height);
  const divisor = Math.max(1, Math.floor(1 / scale));
  const [width, height] = [image.width, image.height].map((length) => Math.ceil(length / divisor));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  canvas.classList.toggle("pixelated", scale > MIN_PIXELATED_SCALE);
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(image, 0, 0, width, height);
}

const resizeObserver = new ResizeObserver((entries) => {
  for (const { target: canvas, contentRect } of entries) {
    if (!canvas.isConnected) resizeObserver.unobserve(canvas);
    else if (contentRect.width && contentRect.height) {
      sizeByCanvas.set(canvas, contentRect);
      requestAnimationFrame(() => paintCanvas(canvas));
    }
  }
});

/** Draw `image`, or hide `canvas` if `image` is missing or an error. */
export function renderImage(canvas, image) {
  canvas.hidden = !image?.width;
  if (canvas.hidden) return;
  if (!imageByCanvas.has(canvas)) {
    resizeObserver.observe(Object.assign(canvas, { role: "img", ariaLabel: "The current step" }));
  }
  imageByCanvas.set(canvas, image);
  paintCanvas(canvas);
}
