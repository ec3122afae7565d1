// The player's buttons and keyboard shortcuts.
import { onClick } from "../core/controls.mjs";
import { sendRequest } from "../core/dash.mjs";
import { onKey } from "../core/keyboard.mjs";
import { getParam, getSlice, setParams } from "../core/url_state.mjs";
import { findTick, getStep, pauseAt, player, setPlaying } from "./player.mjs";

const SHIFT_MULTIPLIER = 10;

const getAgentId = (episodeId) => episodeId.split("_")[0];

/** Return the ticks at which the named stride stops, or null if `stride` is a number of steps. */
function listStopTicks(stride) {
  const { episodes, starts } = player.timeline;
  const episodeStarts = starts.slice(0, -1);
  if (stride === "episode") return episodeStarts;
  if (stride === "agent") {
    return episodeStarts.filter(
      (_, index) => !index || getAgentId(episodes[index]) !== getAgentId(episodes[index - 1]),
    );
  }
  if (stride !== "reward") return null;
  const { t, length } = getStep();
  const start = player.tick - t;
  const rewardedSteps = player.displayedStep?.trajectory?.rewarded ?? [];
  return [start - 1, ...rewardedSteps.map((step) => start + step), start + length];
}

/** @param direction 1 for forward, -1 for back. */
function moveByStride(direction, { shiftKey }) {
  const stride = getParam("stride", "1");
  const stopTicks = listStopTicks(stride);
  if (!stopTicks)
    pauseAt(player.tick + direction * (shiftKey ? SHIFT_MULTIPLIER : 1) * (Number(stride) || 1));
  else if (direction > 0) pauseAt(stopTicks.find((tick) => tick > player.tick) ?? null);
  else pauseAt(stopTicks.findLast((tick) => tick < player.tick) ?? null);
}

const COMMANDS = {
  play: () => setPlaying(!player.isPlaying),
  back: (event) => moveByStride(-1, event),
  forward: (event) => moveByStride(1, event),
  first: () => pauseAt(player.tick - getStep().t),
  last() {
    const { t, length } = getStep();
    pauseAt(player.tick - t + length - 1);
  },
};
const COMMAND_BY_KEY = { " ": "play", ArrowLeft: "back", ArrowRight: "forward", Home: "first", End: "last" };

function openLabelDialog() {
  const { episode, t } = getStep();
  setPlaying(false);
  sendRequest("label-request", { verb: "add", query: getSlice("selection-view"), episode, t });
}

onClick("player", (name, _, event) => player.timeline && COMMANDS[name](event));
onClick("label", () => player.timeline && openLabelDialog());
onClick("seek", (tick) => pauseAt(Number(tick)));
onClick("jump", (episode) => {
  const tick = findTick(episode, 0);
  // Remove the filter if it excludes the episode.
  if (tick === null) setParams({ only: null, episode, t: 0 });
  else pauseAt(tick);
});

onKey((key, event) => {
  if (!player.timeline) return false;
  if (key === "l" && !player.timeline.tracks) openLabelDialog();
  if (key === "Escape") document.querySelector("[data-role=clear]")?.click();
  COMMANDS[COMMAND_BY_KEY[key]]?.(event);
  return key in COMMAND_BY_KEY;
});
