// Plays episodes side by side on the Runs, Compare and Trees pages, one track for each.
import { setProps } from "../core/dash.mjs";
import { createElement } from "../core/dom.mjs";
import { bindPlot, getAxes } from "../core/plotly_helpers.mjs";
import { renderBars } from "./bar_chart.mjs";
import { renderImage } from "./image_canvas.mjs";
import { clearTimeline, onTrackSteps, pauseAt, player, setTimeline, updateTimeSlider } from "./player.mjs";

const CHART_ID = "return-chart";
const LABEL_BY_COLUMN = { cumulative_reward: "score", value: "value" };

const elementsByTrack = new WeakMap();

export function showEpisodeTracks(data) {
  document.getElementById("replay")?.classList.toggle("idle", !data);
  if (!data) return clearTimeline();
  const { figure, ...timeline } = data;
  setTimeline(timeline, "tracks");
  if (!figure) return;
  bindPlot(CHART_ID, (plot) => {
    plot.on("plotly_afterplot", positionCursor);
    plot.addEventListener("click", ({ clientX }) => {
      pauseAt(getAxes(CHART_ID).toData([clientX - plot.getBoundingClientRect().left, 0])[0]);
    });
    positionCursor();
  });
  setProps(CHART_ID, { figure });
}

function positionCursor() {
  const axes = getAxes(CHART_ID);
  if (!axes) return;
  document.getElementById("return-cursor").style.transform =
    `translateX(${axes.toPixels([player.tick, 0])[0]}px)`;
}

function createTrack(container) {
  const track = createElement("div", "track", container);
  const titleRow = createElement("div", "step-title", track);
  const body = createElement("div", "track-body", track);
  const elements = {
    swatch: createElement("span", "swatch", titleRow),
    link: Object.assign(createElement("a", "", titleRow), { title: "Open this step in Explore" }),
    summary: createElement("span", "hint grow", titleRow),
    canvas: createElement("canvas", "", body),
    observation: createElement("div", "bars observation", body),
    actions: createElement("div", "bars actions", body),
    error: createElement("p", "error", track),
  };
  elements.link.dataset.route = "";
  elementsByTrack.set(track, elements);
  return track;
}

function formatSummary({ labels, rows, events }, row) {
  const values = labels.map(
    ([key], column) => key in LABEL_BY_COLUMN && `${LABEL_BY_COLUMN[key]} ${rows[row][column]}`,
  );
  return [events[row], ...values].filter(Boolean).join(" · ");
}

onTrackSteps((tick, steps) => {
  const container = document.getElementById("tracks");
  const { tracks, starts } = player.timeline;
  if (!container) return;
  while (container.children.length > tracks.length) container.lastChild.remove();
  for (const [index, { t, row, block, image }] of steps.entries()) {
    const track = container.children[index] ?? createTrack(container);
    const { swatch, link, summary, canvas, observation, actions, error } = elementsByTrack.get(track);
    error.textContent = block.error || "";
    if (block.error) continue;
    Object.assign(track.dataset, { episode: tracks[index].episode, t, ended: t < tick });
    swatch.style.background = tracks[index].colour ?? block.colour;
    Object.assign(link, { textContent: tracks[index].title, href: `${tracks[index].link}&t=${t}` });
    summary.textContent = formatSummary(block.metrics, row);
    renderImage(canvas, image);
    renderBars(observation, image?.width ? null : block.observation, row);
    renderBars(actions, block.actions, row);
  }
  const lastTick = starts[1] - 1;
  document.getElementById("tracks-step").textContent =
    `Step ${tick.toLocaleString("en")} of ${lastTick.toLocaleString("en")}`;
  updateTimeSlider(0, lastTick);
  positionCursor();
});
