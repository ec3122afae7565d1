// Access to the Plotly figures that Dash renders.

const POLL_INTERVAL_MS = 25;
const MAX_POLL_COUNT = 600;
const boundPlots = new WeakSet();

export const findPlot = (graphId) => document.querySelector(`#${graphId} .js-plotly-plot`);

/** Call `bind(plot)` once for the figure of the graph `graphId`, as soon as it accepts listeners. */
export function bindPlot(graphId, bind, remainingPolls = MAX_POLL_COUNT) {
  const plot = findPlot(graphId);
  if (!plot?.on) {
    if (remainingPolls) setTimeout(bindPlot, POLL_INTERVAL_MS, graphId, bind, remainingPolls - 1);
    return;
  }
  if (!boundPlots.has(plot)) bind(plot);
  boundPlots.add(plot);
}

const toFraction = ({ range: [low, high] }, value) => (value - low) / (high - low);
const fromFraction = ({ range: [low, high] }, fraction) => low + fraction * (high - low);

/**
 * Return a figure's axes with conversions between data and pixels, or null if it is not drawn.
 * This reads Plotly's private `_fullLayout`, because Plotly has no public conversion.
 */
export function getAxes(graphId) {
  const layout = findPlot(graphId)?._fullLayout;
  if (!layout?.xaxis?.visible && !layout?.images?.length) return null;
  const { xaxis, yaxis } = layout;
  return {
    x: xaxis,
    y: yaxis,
    toPixels: ([x, y]) => [
      xaxis._offset + toFraction(xaxis, x) * xaxis._length,
      yaxis._offset + (1 - toFraction(yaxis, y)) * yaxis._length,
    ],
    toData: ([x, y]) => [
      fromFraction(xaxis, (x - xaxis._offset) / xaxis._length),
      fromFraction(yaxis, 1 - (y - yaxis._offset) / yaxis._length),
    ],
  };
}
