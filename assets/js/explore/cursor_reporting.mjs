// Adds the cursor's step to the reports of a notebook's view. The URL has it only after the cursor has moved.
import { reportLocation, setCursorSource } from "../core/view_reporting.mjs";
import { getStep, onStep, player } from "../player/player.mjs";

setCursorSource(() => (player.timeline && document.body.dataset.page === "explore" ? getStep() : null));
onStep(() => player.isPlaying || reportLocation());
