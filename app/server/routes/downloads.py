"""Routes that send the browser a file, such as the selected steps, a clip, a figure or the labels."""

import io
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flask import Blueprint, Response, request, send_file
from plotly.io.json import to_json_plotly

from rlvisitor.analysis.core.errors import wrap_validation_errors
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.presenters.figures import build_explore_figure
from rlvisitor.app.presenters.report import write_report_from_store
from rlvisitor.app.workflows.checks.stored_checks import read_stored_text
from rlvisitor.app.workflows.comparison.disagreements import Disagreements, build_divergence_clips
from rlvisitor.app.workflows.comparison.what_if import WhatIfRequest, build_divergence_clip, plan_what_if
from rlvisitor.app.workflows.explore.step_export import build_selection_dataframe, write_steps
from rlvisitor.app.workflows.summaries.clips import (
    DivergenceClip,
    save_divergence_clips,
    save_highlights,
    save_preview_clip,
)
from rlvisitor.app.workflows.summaries.highlights import Clip
from rlvisitor.cache.derived.branch_rollouts import BranchCache


def register_routes(blueprint: Blueprint, context: DashboardContext) -> None:
    @blueprint.get("/steps.<any(csv,parquet):extension>")
    def download_steps(extension: str) -> Response:
        steps = build_selection_dataframe(context.store, context.workspace_cache, request.url)
        return _send_attachment(f"steps.{extension}", lambda path: write_steps(steps, path))

    @blueprint.get("/clip/<episode_id>.<any(gif,mp4):extension>")
    def download_clip(episode_id: str, extension: str) -> Response:
        start, end = request.args.get("start", 0, int), request.args.get("end", type=int)
        frame_rate = request.args.get("rate", 30.0, float)
        return _send_attachment(
            f"clip.{extension}", lambda path: context.workspace.clip(episode_id, path, start, end, frame_rate)
        )

    @blueprint.get("/figure/<name>")
    def get_figure(name: str) -> Response:
        query = request.query_string.decode(errors="replace")
        figure = build_explore_figure(context.workspace_cache, name, query)
        return Response(to_json_plotly(figure), mimetype="application/json")

    @blueprint.get("/highlight/<episode_id>.gif")
    def get_highlight_clip(episode_id: str) -> Response:
        t, start, end = (request.args.get(name, 0, int) for name in ("t", "start", "end"))
        clip = Clip(episode=episode_id, t=t, start=start, end=end, importance=0)
        return _send_gif(lambda path: save_highlights(context.store, [clip], path))

    @blueprint.get("/preview/<episode_id>.gif")
    def get_preview_clip(episode_id: str) -> Response:
        start, end = (request.args.get(name, 0, int) for name in ("start", "end"))
        return _send_gif(lambda path: save_preview_clip(context.store, episode_id, start, end, path))

    @blueprint.get("/highlights.<any(gif,mp4):extension>")
    def download_highlights(extension: str) -> Response:
        options: dict[str, Any] = request.args.to_dict()
        agent_id = options.pop("agent", "")
        return _send_attachment(
            f"highlights.{extension}",
            lambda path: context.workspace.highlights(agent_id, **{**options, "out": path}),
        )

    def load_divergence_clips(cache_key: str) -> list[DivergenceClip]:
        disagreements = BranchCache(context.store, cache_key).read_result(Disagreements)
        return build_divergence_clips(context.store, disagreements) if disagreements else []

    @blueprint.get("/divergence/<cache_key>/<int:index>.gif")
    def get_disagreement_clip(cache_key: str, index: int) -> Response:
        clips = load_divergence_clips(cache_key)[index : index + 1]
        return _send_gif(lambda path: save_divergence_clips(clips, path))

    @blueprint.get("/disagreements.mp4")
    def download_disagreements() -> Response:
        clips = load_divergence_clips(request.args.get("key", ""))
        return _send_attachment("disagreements.mp4", lambda path: save_divergence_clips(clips, path))

    @blueprint.get("/what-if.gif")
    def get_what_if_clip() -> Response:
        with wrap_validation_errors():
            what_if_request = WhatIfRequest.model_validate_json(request.args.get("question", ""))
        plan = plan_what_if(context.store, context.workspace_cache.get_catalog(), what_if_request)
        return _send_gif(lambda path: save_divergence_clips([build_divergence_clip(plan)], path))

    @blueprint.get("/report.html")
    def download_report() -> Response:
        env, update_embeddings = request.args.get("env"), not context.settings.read_only
        return _send_attachment(
            "report.html",
            lambda path: context.worker(write_report_from_store, context.store, path, env, update_embeddings),
        )

    @blueprint.get("/tree.<any(py,json):extension>")
    def download_tree(extension: str) -> Response:
        agent_id = request.args.get("agent", "")
        return _send_attachment(f"tree.{extension}", lambda path: context.workspace.show_tree(agent_id, path))

    @blueprint.get("/feedback.csv")
    def download_feedback() -> Response:
        session_id = request.args.get("lesson")
        return _send_attachment("feedback.csv", lambda path: context.workspace.feedback(session_id, path))

    @blueprint.get("/checks.toml")
    def download_checks() -> Response:
        return _send_attachment(
            "checks.toml", lambda path: path.write_bytes(read_stored_text(context.store).encode())
        )

    @blueprint.get("/labels.json")
    def download_labels() -> Response:
        return _send_attachment("labels.json", context.workspace.labels.save)


def _send_gif(write_file: Callable[[Path], object]) -> Response:
    """Send a GIF that the browser may cache."""
    response = _send_attachment("clip.gif", write_file)
    response.headers["Cache-Control"] = "private, max-age=600"
    return response


def _send_attachment(file_name: str, write_file: Callable[[Path], object]) -> Response:
    """Call `write_file` with a temporary path, and send the file that it writes."""
    with TemporaryDirectory(prefix="rlvisitor-") as temp_directory:
        path = Path(temp_directory, file_name)
        write_file(path)
        return send_file(io.BytesIO(path.read_bytes()), as_attachment=True, download_name=file_name)
