// Draws the cursor, its traces, links between panes, what-if branches and similar states over the embeddings.
// They have their own canvas, because moving a Plotly marker is too slow for playback.
import { queryAll } from "../core/dom.mjs";
import { getAxes } from "../core/plotly_helpers.mjs";
import { getParam } from "../core/url_state.mjs";
import { onStep, player } from "../player/player.mjs";
import { getVisiblePanes, toContainerPixels } from "./panes.mjs";

const DEFAULT_TRACE_LENGTH = 20;
const LONG_SEGMENT_PIXELS = 30;

// The last parsed `data-paths` attribute, which is too large to parse for every frame.
let parsedBranches = { json: null, value: null };

function createCircle([x, y], radius) {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}

const createSegment = (start, end) => new Path2D(`M${start}L${end}`);
const computeDistance = ([x1, y1], [x2, y2]) => Math.hypot(x2 - x1, y2 - y1);

/** Return a pane's plot area in the canvas's pixels, or null if its figure is not drawn. */
function getViewport(pane) {
  const axes = getAxes(pane.id);
  if (!axes) return null;
  const [originX, originY] = toContainerPixels(pane, [0, 0]);
  const translate = ([x, y]) => [x + originX, y + originY];
  const [left, top] = translate([axes.x._offset, axes.y._offset]);
  const [width, height] = [axes.x._length, axes.y._length];
  return {
    rect: [left, top, width, height],
    translate,
    contains: ([x, y]) => x >= left && x <= left + width && y >= top && y <= top + height,
    project: (point) => translate(axes.toPixels(point)),
  };
}

function resetContext(canvas) {
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** Return the displayed step's trajectory in a pane, or null if the step has no position there. */
function getPaneTrajectory(pane, paneIndex) {
  const { t, trajectory, secondTrajectory, embeddingIds } = player.displayedStep ?? {};
  // A trajectory that was fetched for another embedding would misplace the cursor.
  if (embeddingIds?.[paneIndex] !== pane.data?.map) return null;
  const paneTrajectory = paneIndex ? secondTrajectory : trajectory;
  return (paneTrajectory?.points?.[t]?.[0] ?? null) === null ? null : paneTrajectory;
}

export function drawOverlay() {
  const canvas = document.getElementById("map-overlay");
  if (!canvas) return;
  const context = resetContext(canvas);
  const style = getComputedStyle(canvas);
  const getColour = (name) => style.getPropertyValue(`--${name}`);
  const panes = getVisiblePanes();
  const viewports = panes.map(getViewport);
  const trajectories = panes.map(getPaneTrajectory);
  const t = player.displayedStep?.t;
  canvas.dataset.links = 0;
  if (getParam("layer") === "activations" && viewports.every(Boolean)) {
    canvas.dataset.links = drawLinks(context, viewports, panes[1].data?.links ?? [], 0.3);
    if (trajectories.every(Boolean)) {
      const cursorLink = [...trajectories.flatMap(({ points }) => points[t]), getColour("text")];
      drawLinks(context, viewports, [cursorLink], 0.7);
    }
  }
  for (const [index, pane] of panes.entries()) {
    const [viewport, trajectory] = [viewports[index], trajectories[index]];
    if (!viewport) continue;
    context.save();
    context.beginPath();
    context.rect(...viewport.rect);
    context.clip();
    context.strokeStyle = getColour("text");
    if (pane.lassoVertices)
      context.stroke(new Path2D(`M${pane.lassoVertices.map(viewport.translate).join("L")}Z`));
    drawBranches(context, viewport, pane.data?.map, getColour);
    if (trajectory) {
      drawTraces(context, viewport, trajectory, t, getColour);
      if (index === 0 && !player.isPlaying) drawSimilarStates(context, viewport, getColour);
      const cursorPosition = viewport.project(trajectory.points[t]);
      drawCursor(context, cursorPosition, getColour);
      canvas.dataset[`cursor${pane.keySuffix}`] = cursorPosition.map(Math.round);
    }
    context.restore();
  }
}
onStep(drawOverlay);

function drawCursor(context, position, getColour) {
  const discs = [
    [9, getColour("panel")],
    [7.5, getColour("text")],
    [5.5, getColour("panel")],
    [4, player.displayedStep.block.colour],
  ];
  for (const [radius, colour] of discs) {
    context.fillStyle = colour;
    context.fill(createCircle(position, radius));
  }
}

/** Draw the links whose ends are both inside their viewports, and return their count. */
function drawLinks(context, viewports, links, opacity) {
  let linkCount = 0;
  context.globalAlpha = opacity;
  for (const [x1, y1, x2, y2, colour] of links) {
    const ends = [viewports[0].project([x1, y1]), viewports[1].project([x2, y2])];
    if (!ends.every((end, index) => viewports[index].contains(end))) continue;
    context.strokeStyle = colour;
    context.stroke(createSegment(...ends));
    linkCount++;
  }
  context.globalAlpha = 1;
  return linkCount;
}

function drawTraces(context, { project }, { points, states }, t, getColour) {
  context.lineCap = "round";
  for (const [key, direction] of Object.entries({ past: -1, future: 1 })) {
    Object.assign(context, { strokeStyle: getColour(key), fillStyle: getColour(key) });
    if (states) {
      // In an embedding of transitions, join the transition to its source and its successor state.
      const state = states[direction < 0 ? t : t + 1];
      if (!state || state[0] === null) continue;
      context.lineWidth = 2;
      context.stroke(createSegment(project(points[t]), project(state)));
      context.fill(createCircle(project(state), 4));
      continue;
    }
    const length = Number(getParam(key, DEFAULT_TRACE_LENGTH));
    for (let offset = Math.min(length, direction < 0 ? t : points.length - 1 - t); offset > 0; offset--) {
      const ends = [points[t + direction * offset], points[t + direction * (offset - 1)]];
      if (ends.some(([x]) => x === null)) continue;
      const [start, end] = ends.map(project);
      const weight = 1 - (offset - 1) / length;
      context.globalAlpha = 0.25 + 0.7 * weight;
      context.lineWidth = 1 + 1.2 * weight;
      context.stroke(createSegment(start, end));
      context.fill(createCircle(start, 2));
    }
  }
  context.globalAlpha = 1;
}

function readBranches() {
  const json = getParam("panel") === "what-if" && document.getElementById("branches")?.dataset.paths;
  if (!json) return null;
  if (parsedBranches.json !== json) parsedBranches = { json, value: JSON.parse(json) };
  return parsedBranches.value;
}

function drawBranches(context, { project }, embeddingId, getColour) {
  const branches = readBranches();
  if (!branches || branches.map !== embeddingId) return;
  const paths = branches.paths.map((path) => path.map(project));
  Object.assign(context, {
    strokeStyle: branches.colour,
    fillStyle: getColour("panel"),
    lineWidth: 1.3,
    lineJoin: "round",
  });
  // Long segments are drawn faintly, because they would cover the embedding.
  for (const isLongPass of [true, false]) {
    context.globalAlpha = Math.max(0.3, paths.length ** -0.3) * (isLongPass ? 0.12 : 1);
    for (const path of paths) {
      const commands = path.map((point, index) => {
        const isLong = index > 0 && computeDistance(point, path[index - 1]) > LONG_SEGMENT_PIXELS;
        return (index > 0 && isLong === isLongPass ? "L" : "M") + point;
      });
      context.stroke(new Path2D(commands.join("")));
    }
  }
  Object.assign(context, { globalAlpha: 1, lineWidth: 2 });
  for (const endMarker of paths.map((path) => createCircle(path.at(-1), 3.5))) {
    context.fill(endMarker);
    context.stroke(endMarker);
  }
}

function drawSimilarStates(context, { project }, getColour) {
  const colour = getColour("text");
  Object.assign(context, {
    strokeStyle: colour,
    fillStyle: colour,
    lineWidth: 1.5,
    font: "600 10px Inter, sans-serif",
  });
  const positions = [];
  for (const tile of queryAll(".similar-state[data-point]")) {
    const position = project(JSON.parse(tile.dataset.point));
    context.stroke(createCircle(position, 7));
    if (positions.every((other) => computeDistance(position, other) > 14)) {
      context.fillText(tile.lastChild.textContent, position[0] + 8, position[1] - 6);
    }
    positions.push(position);
  }
}
