// The buttons and keyboard shortcuts of the Teach page.
import { onClick } from "../core/controls.mjs";
import { onKey } from "../core/keyboard.mjs";
import { onChange } from "../core/url_state.mjs";
import { FeedbackSession } from "./feedback_session.mjs";

let session = null;

const COMMANDS = {
  play: () => session.togglePlayback(),
  good: (event) => session.giveFeedback(1, event.timeStamp),
  bad: (event) => session.giveFeedback(-1, event.timeStamp),
  undo: () => session.undoFeedback(),
  keep: () => session.savePolicy(),
};
const COMMAND_BY_KEY = { " ": "play", ArrowUp: "good", g: "good", ArrowDown: "bad", b: "bad", u: "undo" };

onClick("feedback", (name, _, event) => session?.isOpen && COMMANDS[name](event));

onKey((key, event) => {
  if (!session?.isOpen) return false;
  // Ignore auto-repeat, so that a held key gives feedback once.
  if (event.repeat) return key in COMMAND_BY_KEY || key === "Enter";
  COMMANDS[COMMAND_BY_KEY[key]]?.(event);
  return key in COMMAND_BY_KEY;
});

onChange(() => {
  const container = document.getElementById("session-stage");
  if (!container) return;
  const setup = JSON.parse(container.dataset.setup);
  if (container === session?.container && setup.sessionId === session.id) return;
  session?.close();
  // Space should start playback, and not submit the form again.
  if (document.activeElement?.id === "teach-submit") document.activeElement.blur();
  session = new FeedbackSession(container, setup);
});
