"""Routes for the data that the player requests many times a second: frames, steps and nearest states."""

from dataclasses import replace
from typing import Any

import numpy as np
from flask import Blueprint, Flask, Response, abort, jsonify, request

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError, format_error, wrap_validation_errors
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.outcomes.simulation import simulate_final_state
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.outcomes.sources import resolve_source
from rlvisitor.app.presenters.attribution import build_attribution_panel
from rlvisitor.app.server.routes import downloads, uploads
from rlvisitor.app.url_state import ExploreState, OutcomesState
from rlvisitor.app.workflows.explanations.attribution import explain_step
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps
from rlvisitor.app.workflows.feedback.request_handler import SessionRequest, handle_request
from rlvisitor.app.workflows.outcomes.rollout_sets import validate_domain_version
from rlvisitor.app.workflows.summaries.clips import get_step_image
from rlvisitor.cache.episodes.frame_cache import ReplayedFrames
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.io.ids import split_episode_id
from rlvisitor.components.common.bar_charts import MAX_BARS
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.images import encode_jpeg, encode_png
from rlvisitor.components.episodes import step_detail

# The browser's player requests steps in blocks of this size.
STEP_BLOCK_SIZE = 64
# The most steps that are read to estimate the magnitude of each observation feature.
RANGE_SAMPLE_SIZE = 500
# As PNG, a larger photograph takes most of a frame's time to encode, and five times the bytes of a JPEG.
MAX_CAMERA_PNG_PIXELS = 256 * 256
MAX_FEEDBACK_REQUEST_BYTES = 4 << 20


class _MediaViews:
    """The view functions, bound to one dashboard."""

    def __init__(self, context: DashboardContext) -> None:
        self._context = context

    def get_image(self, kind: str, episode_id: str, t: int) -> Response:
        """Return the frame or the image observation at step `t`: as PNG, or for large cameras as JPEG."""
        episode = self._context.store.open_episode(episode_id)
        if t > len(episode):
            abort(404)
        if kind == "frame" and isinstance(episode.frames, ReplayedFrames):
            content = episode.frames.read_png(t)
        else:
            image = get_step_image(episode, t, kind == "observation")
            if image is not None and episode.cameras and image[..., 0].size > MAX_CAMERA_PNG_PIXELS:
                return _build_image_response(encode_jpeg(image), "image/jpeg")
            content = abort(404) if image is None else encode_png(image)
        return _build_image_response(content)

    def get_step_block(self, episode_id: str, block: int) -> Response:
        """Return the metrics and charts of one block of an episode's steps."""
        environment, table = self._load_step_table(episode_id)
        entry = table.episodes[_get_episode_index(table, episode_id)]
        episode = self._context.store.open_episode(episode_id)
        steps = np.arange(len(episode))[block * STEP_BLOCK_SIZE : (block + 1) * STEP_BLOCK_SIZE]
        if not len(steps):
            abort(404)
        signals = episode.read_signals(steps)
        no_frames_reason = entry.info.no_frames_reason or _get_frame_error(episode, int(steps[0]))
        needs_observation = request.args.get("picture") == "observation" or bool(no_frames_reason)
        return jsonify(
            agent=entry.agent.id,
            title=f"{entry.agent.title} · {entry.info.title}",
            tags=step_detail.build_episode_tags(table, entry),
            colour=assign_agent_colours(environment.agents)[entry.agent.id],
            actionNames=entry.agent.spec.action.output_names[:MAX_BARS],
            noFramesReason=no_frames_reason or "",
            metrics=step_detail.build_step_metrics(table, entry, steps),
            terms=step_detail.build_reward_terms_chart(
                entry, table.reward_decompositions.get(episode_id), steps
            ),
            actions=step_detail.build_action_chart(
                entry.agent.spec.action, episode.read_actions(steps), signals
            ),
            observation=_build_observation_chart(episode, steps) if needs_observation else None,
        )

    def get_attribution(self, episode_id: str, t: int) -> Response:
        """Return a step's attribution. If there is none, return the reason as the panel's caption."""
        store, method, target = (
            self._context.store,
            request.args.get("method", ""),
            request.args.get("target"),
        )
        try:
            attribution = self._context.worker(explain_step, store, episode_id, t, method, target or None)
        except VisitorError as error:
            return jsonify(caption=str(error))
        return jsonify(build_attribution_panel(store, episode_id, t, attribution))

    def get_final_state_image(self, index: int) -> Response:
        """Return the final state of rollout `index` of a rollout set, as PNG."""
        state = OutcomesState.parse(request.query_string.decode(errors="replace"))
        source = resolve_source(self._context, state)
        if not (source.domain and (spec := source.get_spec(state.set)) and index < spec.rollouts):
            abort(404)
        validate_domain_version(source.domain, spec)
        final_state = simulate_final_state(
            source.domain, [*spec.parameters.values()], spec.seed + index, spec.horizon
        )
        image = source.domain.picture(final_state)
        return _build_image_response(abort(404) if image is None else encode_png(image))

    def handle_feedback_request(self, session_id: str) -> Response:
        """Forward a request of a feedback session to the feedback worker."""
        context = self._context
        context.permissions.check_writable()
        request.max_content_length = MAX_FEEDBACK_REQUEST_BYTES
        with wrap_validation_errors():
            session_request = SessionRequest.model_validate(request.get_json())
        return jsonify(
            context.feedback_worker(
                handle_request, context.store, session_id, session_request, context.get_author()
            )
        )

    def get_trajectory(self, episode_id: str) -> Response:
        """Return an episode's coordinates in the embedding, and the indices of its non-zero rewards."""
        embedded_steps, _ = self._load_embedded_steps()
        table, background_index = embedded_steps.table, embedded_steps.background_index
        episode_index = _get_episode_index(table, episode_id)
        rows = table.get_episode_rows(episode_index)
        return jsonify(
            points=_serialise_positions(embedded_steps.spatial_index.positions[rows]),
            states=background_index and _serialise_positions(background_index.positions[rows]),
            rewarded=np.flatnonzero(table.episodes[episode_index].stored_columns.get("reward", ())).tolist(),
        )

    def find_nearest_step(self) -> Response:
        """Return the visible step nearest to (`x`, `y`) within `radius_x` and `radius_y`, or null."""
        embedded_steps, state = self._load_embedded_steps()
        x, y, radius_x, radius_y = (
            request.args.get(name, 0.0, float) for name in ("x", "y", "radius_x", "radius_y")
        )
        if not (radius_x > 0 and radius_y > 0):
            abort(400)
        selection = embedded_steps.select(
            replace(state.query, category_filter=request.args.get("category_filter", ""))
        )
        pane_steps = self._context.workspace_cache.get_embedded_steps(
            embedded_steps.environment, request.args.get("embedding_id", state.map)
        )
        row = pane_steps.spatial_index.find_nearest_row(
            x, y, (radius_x, radius_y), selection.highlighted, selection.visible
        )
        if row is None:
            return jsonify(None)
        entry, t = pane_steps.table.locate_row(row)
        caption = f"{pane_steps.table.short_titles[entry.agent.id]}\n{entry.info.title}, step {t:,}"
        point = pane_steps.spatial_index.positions[row].tolist()
        return jsonify(episode=entry.info.id, t=t, caption=caption, point=point)

    def _load_embedded_steps(self) -> tuple[EmbeddedSteps, ExploreState]:
        state = ExploreState.parse(request.query_string.decode(errors="replace"))
        return self._context.workspace_cache.find_embedded_steps(state.env, state.map) or abort(404), state

    def _load_step_table(self, episode_id: str) -> tuple[Environment, StepTable]:
        """Return the environment and its steps. With `scope=agent`, only those of the episode's agent."""
        cache = self._context.workspace_cache
        if request.args.get("scope") == "agent":
            catalog, agent_id = cache.get_catalog(), split_episode_id(episode_id)[0]
            return catalog.get_agent_environment(agent_id), cache.read_agent_table(
                catalog.get_agent(agent_id)
            )
        embedded_steps, _ = self._load_embedded_steps()
        return embedded_steps.environment, embedded_steps.table


def _get_episode_index(table: StepTable, episode_id: str) -> int:
    if episode_id not in table.episode_index_by_id:
        raise VisitorError("This episode is no longer in the workspace.")
    return table.episode_index_by_id[episode_id]


def _build_image_response(content: bytes, mimetype: str = "image/png") -> Response:
    return Response(content, mimetype=mimetype, headers={"Cache-Control": "private, max-age=600"})


def _get_frame_error(episode: Episode, t: int) -> str | None:
    """Return why frame `t` cannot be shown, or None. The simulator or the video decoder may be missing."""
    try:
        if isinstance(episode.frames, ReplayedFrames):
            episode.frames.read_png(t)
        for frames in episode.cameras.values():
            frames[t]
    except VisitorError as error:
        return str(error)
    return None


def _serialise_positions(positions: Array) -> Any:
    """Convert `positions` to nested lists, with None for NaN, which JSON lacks."""
    return np.where(np.isnan(positions), None, positions).tolist()  # type: ignore[call-overload]


def _build_observation_chart(episode: Episode, steps: Array) -> dict[str, Any] | None:
    """Build the bar chart of the non-image features, each scaled by its largest sampled magnitude."""
    parts = tuple(part for part in episode.parts if part.kind != "image")
    if not parts:
        return None
    sampled_steps = np.arange(0, len(episode), 1 + len(episode) // RANGE_SAMPLE_SIZE)
    sampled_features = step_detail.flatten_observation_features(
        {part.key: episode.read_observation_part(part, sampled_steps) for part in parts}, parts
    )
    max_magnitudes = np.abs(np.where(np.isfinite(sampled_features), sampled_features, 0)).max(axis=0)
    observations = {part.key: episode.read_observation_part(part, steps) for part in parts}
    states = {part.key: episode.read_state_part(part, steps) for part in parts}
    return step_detail.build_observation_chart(observations, states, parts, max_magnitudes)


def register_routes(server: Flask, context: DashboardContext) -> None:
    """Register every route under PREFIX/media. A `VisitorError` becomes a 404 with a JSON `error`."""
    views = _MediaViews(context)
    blueprint = Blueprint(f"rlvisitor-{context.dashboard_id}", __name__, url_prefix=f"{context.prefix}media")
    blueprint.add_url_rule(
        "/<any(frame,observation):kind>/<episode_id>/<int:t>.png", view_func=views.get_image
    )
    blueprint.add_url_rule("/steps/<episode_id>/<int:block>", view_func=views.get_step_block)
    blueprint.add_url_rule("/attribution/<episode_id>/<int:t>", view_func=views.get_attribution)
    blueprint.add_url_rule("/outcome/<int:index>.png", view_func=views.get_final_state_image)
    blueprint.add_url_rule("/track/<episode_id>", view_func=views.get_trajectory)
    blueprint.add_url_rule("/session/<session_id>", view_func=views.handle_feedback_request, methods=["POST"])
    blueprint.add_url_rule("/nearest", view_func=views.find_nearest_step)
    downloads.register_routes(blueprint, context)
    uploads.register_routes(blueprint, context)
    blueprint.register_error_handler(VisitorError, lambda error: (jsonify(error=str(error)), 404))
    blueprint.register_error_handler(
        500, lambda error: (jsonify(error=format_error(error.original_exception)), 500)
    )
    server.register_blueprint(blueprint)
