// The entry module, and the only script that Dash loads. Listeners run in the order of these imports.
import "./core/storage.mjs";
import { config } from "./core/config.mjs";
import { setProps } from "./core/dash.mjs";
import { getParam, getSlice, setParams } from "./core/url_state.mjs";
import "./core/controls.mjs";
import "./core/theme.mjs";
import "./core/image_loading.mjs";
import { startRouter } from "./core/router.mjs";
import "./core/keyboard.mjs";
import "./core/focus.mjs";
import { getAxes } from "./core/plotly_helpers.mjs";
import { handlePoll, showFailure } from "./core/job_polling.mjs";
import { onStep, player } from "./player/player.mjs";
import "./player/commands.mjs";
import "./player/step_detail.mjs";
import { updateEmbeddingFigure } from "./explore/embedding_plot.mjs";
import { getVisiblePanes } from "./explore/panes.mjs";
import "./explore/overlay.mjs";
import "./explore/cursor_panels.mjs";
import "./explore/cursor_reporting.mjs";
import { updateRewardFigure } from "./explore/reward_chart.mjs";
import { setQueryVocabulary } from "./explore/query_box.mjs";
import "./explore/export.mjs";
import "./explore/agent_notes.mjs";
import { getConditionFocus } from "./explore/condition_focus.mjs";
import { closeLabelDialog } from "./explore/label_draft.mjs";
import "./explore/what_if.mjs";
import "./explore/critical_step.mjs";
import { showEpisodeTracks } from "./player/episode_tracks.mjs";
import "./pages/compare.mjs";
import "./pages/diagnose.mjs";
import { getChartAxes, showCheckpointTracks, showCurves } from "./runs/charts.mjs";
import { showRunEditResult } from "./runs/run_editor.mjs";
import { showRunTable } from "./runs/run_table.mjs";
import "./pages/trees.mjs";
import "./pages/upload.mjs";
import { applyOutcomeResponse } from "./pages/outcomes.mjs";
import "./pages/outcome_brush.mjs";
import "./pages/feedback.mjs";

// The functions that pages name in `ClientsideFunction("rlvisitor", name)`.
window.dash_clientside ??= {};
window.dash_clientside.rlvisitor = {
  start(configJson) {
    Object.assign(config, JSON.parse(configJson));
    startRouter();
  },
  applyStateChange: (change) => change && setParams(change.view),
  applyOutcomeResponse,
  closeLabelDialog,
  getConditionFocus,
  handlePoll,
  setQueryVocabulary,
  showCheckpointTracks,
  showCurves,
  showEpisodeTracks,
  showFailure,
  showRunEditResult,
  showRunTable,
  updateEmbeddingFigure,
  updateRewardFigure,
};

// The entry point of the browser tests and the benchmarks.
window.rlvisitor = {
  getAxes,
  getChartAxes,
  getParam,
  getSlice,
  getVisiblePanes,
  onStep,
  player,
  setParams,
  setProps,
};
