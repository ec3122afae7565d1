// A click on a point of a stress chart opens its episodes in Explore.
import { bindPlot } from "../core/plotly_helpers.mjs";
import { navigate } from "../core/router.mjs";

const bindClick = (plot) => plot.on("plotly_click", ({ points }) => navigate(points[0].customdata));

// Dash replaces the charts as results arrive, so each is bound when the pointer first enters it.
document.addEventListener("pointerover", ({ target }) => {
  const chart = target.closest?.(".stress-chart");
  if (chart) bindPlot(chart.id, bindClick);
});
