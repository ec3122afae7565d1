// Binds the Find critical step button to the URL key `critical`, which holds the request as JSON.
import { onClick } from "../core/controls.mjs";
import { getParam, onChange, setParams } from "../core/url_state.mjs";
import { getStep, onStep, player, setPlaying } from "../player/player.mjs";
import { drawRescueCurve, readRescueCurve } from "./rescue_curve.mjs";

// The part of the searched range that the reward chart shows after the failure.
const MARGIN_FRACTION = 0.1;

// The request whose result moves the cursor when it arrives. A reload after that leaves the cursor unchanged.
let pendingRequest = null;

/** Return the request for the failure that follows the cursor, or null if its episode has none. */
function buildRequest() {
  if (!player.timeline?.failureSteps) return null;
  const { episodeIndex, episode, t } = getStep();
  const lifeLossSteps = player.timeline.failureSteps[episodeIndex];
  if (!lifeLossSteps) return null;
  if (!lifeLossSteps.length) return { episode };
  return { episode, life: lifeLossSteps.findIndex((step) => step >= t) + 1 || lifeLossSteps.length };
}

function seekToResult() {
  const result = readRescueCurve();
  if (!result || result.request !== pendingRequest) return;
  pendingRequest = null;
  const { episode, t, first_step: firstStep, failure_step: failureStep } = result;
  const lastStep = failureStep + Math.ceil(MARGIN_FRACTION * (failureStep - firstStep));
  const chartWindow = JSON.stringify([firstStep, lastStep].map((step) => [episode, step]));
  setPlaying(false);
  setParams({ episode, t: t ?? failureStep, window: chartWindow }, { replace: true });
}

onClick("critical", () => {
  const request = buildRequest();
  if (!request) return;
  setPlaying(false);
  pendingRequest = JSON.stringify(request);
  setParams({ critical: pendingRequest, panel: "what-if" });
});

onStep(() =>
  document.getElementById("critical-button")?.classList.toggle("available", Boolean(buildRequest())),
);

onChange(() => {
  if (getParam("critical") !== pendingRequest) pendingRequest = null;
  if (document.querySelector("#critical .waiting") && !readRescueCurve())
    pendingRequest = getParam("critical");
  seekToResult();
  drawRescueCurve();
});
