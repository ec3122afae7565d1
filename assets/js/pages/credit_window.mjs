// Draws the recent frames of a feedback session, which scroll left through the window that feedback is credited to.

const STRIP_TOP_PIXELS = 10;

export const getFeedbackColour = (element, value) =>
  getComputedStyle(element).getPropertyValue(value > 0 ? "--chosen" : "--danger");

/** Return the duration that the canvas shows, for a credit window of `[minDelay, maxDelay]` seconds. */
export const getSpanMs = ([, maxDelay]) => 1000 * Math.max(2, 1.5 * maxDelay);

export function drawCreditWindow(canvas, { creditWindow, displayedFrames, feedbackMarkers }, now) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const spanMs = getSpanMs(creditWindow);
  const toPixels = (time) => width * (1 - (now - time) / spanMs);
  const stripHeight = height - 26;

  context.fillStyle = style.getPropertyValue("--sunken");
  for (const [index, { displayedAt, image }] of displayedFrames.entries()) {
    const left = Math.max(0, toPixels(displayedAt));
    const cellWidth = toPixels(displayedFrames[index + 1]?.displayedAt ?? now) - 1 - left;
    if (cellWidth <= 0) continue;
    context.fillRect(left, STRIP_TOP_PIXELS, cellWidth, stripHeight);
    const scale = stripHeight / image.height;
    const cropWidth = Math.min(image.width, cellWidth / scale);
    const crop = [(image.width - cropWidth) / 2, 0, cropWidth, image.height];
    context.drawImage(image, ...crop, left, STRIP_TOP_PIXELS, cropWidth * scale, stripHeight);
  }

  const [windowRight, windowLeft] = creditWindow.map((delay) => toPixels(now - 1000 * delay));
  const windowRect = [windowLeft, STRIP_TOP_PIXELS, windowRight - windowLeft, stripHeight];
  const accentColour = style.getPropertyValue("--accent");
  Object.assign(context, { fillStyle: accentColour, strokeStyle: accentColour });
  context.strokeRect(...windowRect);
  context.globalAlpha = 0.18;
  context.fillRect(...windowRect);
  context.globalAlpha = 1;

  for (const { value, time } of feedbackMarkers) {
    context.fillStyle = getFeedbackColour(canvas, value);
    context.fillRect(toPixels(time) - 3, value > 0 ? 0 : 5, 4, 4);
  }

  context.fillStyle = style.getPropertyValue("--muted");
  context.font = "10px Inter, system-ui, sans-serif";
  const labels = [
    [`${spanMs / 1000} s ago`, 0, "left"],
    ["credited", (windowLeft + windowRight) / 2, "center"],
    ["now", width, "right"],
  ];
  for (const [text, x, alignment] of labels) {
    context.textAlign = alignment;
    context.fillText(text, x, height - 3);
  }
}
