"""Export of step tables, figures, videos and reports."""

# `inspect.signature` must not evaluate the annotations that are imported only for type checking.
from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from rlvisitor.analysis.core.query.parser import parse_query
from rlvisitor.app.url_state import ExploreState, extract_query_string
from rlvisitor.app.workflows.common.corruption_retry import retry_without_corrupt_files
from rlvisitor.app.workflows.common.validation import IdLike, get_id
from rlvisitor.app.workflows.explore.queries import update_pane_embeddings, update_selection_embeddings
from rlvisitor.app.workflows.explore.step_export import (
    build_selection_dataframe,
    build_steps_dataframe,
    validate_table_suffix,
    write_steps,
)
from rlvisitor.app.workflows.summaries.clips import save_clip
from rlvisitor.app.workspace.arguments import expand_path
from rlvisitor.app.workspace.base import WorkspaceBase

if TYPE_CHECKING:
    import pandas as pd


class ExportMethods(WorkspaceBase):
    """The methods of `Workspace` that produce tables and files."""

    @retry_without_corrupt_files
    def steps(
        self, env: str | None = None, link: str | None = None, query: str | None = None
    ) -> pd.DataFrame:
        """Return the step table.

        Args:
            env: The environment. Defaults to that of `link`, or without a link to all environments.
            link: A link to Explore, or its query string, whose selection limits the steps.
            query: An expression that limits the steps, as for `query`.

        Returns:
            One row for each step, with the columns that docs/reference.md lists. Row `t` holds the state in
            which action `t` was chosen, and its reward.

        Raises:
            VisitorError: If `env` is not in the workspace, or `query` is invalid.
        """
        parsed_query = None if query is None else parse_query(query)
        if not link:
            return build_steps_dataframe(self.store, env, self.progress, self._trust, parsed_query)
        query_string = extract_query_string(link)
        if env:
            query_string += f"&{urlencode({'env': env})}"
        update_selection_embeddings(self._cache, ExploreState.parse(query_string), self.progress)
        return build_selection_dataframe(self.store, self._cache, query_string, parsed_query)

    def export(
        self, out: str | Path, env: str | None = None, link: str | None = None, query: str | None = None
    ) -> int:
        """Write the step table that `steps` returns to a file.

        Args:
            out: A .parquet or .csv file.
            env: The environment. Defaults to that of `link`, or without a link to all environments.
            link: A link to Explore, or its query string, whose selection limits the steps.
            query: An expression that limits the steps, as for `query`.

        Returns:
            The number of rows.

        Raises:
            VisitorError: If `env` is not in the workspace, `query` is invalid, no step is selected, or `out`
                has another suffix or cannot be written.
        """
        output_path = expand_path(out)
        # Fail before the table is built, which can be slow.
        validate_table_suffix(output_path)
        return write_steps(self.steps(env, link, query), output_path)

    @retry_without_corrupt_files
    def figure(self, name: str, out: str | Path | None = None, link: str = "") -> dict[str, Any]:
        """Build one of the figures of the Explore page.

        Args:
            name: "map", "reward" or "step".
            out: An .html, .png, .svg or .pdf file to also save the figure to. All but HTML need the `figures`
                extra, and Chrome or Chromium.
            link: A link to Explore, or its query string, which sets the figure's content and colours.

        Returns:
            A Plotly figure as a dict, which `plotly.io.show` accepts.

        Raises:
            VisitorError: If `name` is unknown, or the figure cannot be saved to `out`.
        """
        from rlvisitor.app.presenters.figures import build_explore_figure, save_figure

        query = extract_query_string(link)
        if name == "map":
            update_pane_embeddings(self._cache, ExploreState.parse(query), self.progress)
        figure = build_explore_figure(self._cache, name, query)
        if out:
            save_figure(figure, expand_path(out))
        return figure

    def clip(
        self, episode_id: IdLike, out: str | Path, start: int = 0, end: int | None = None, rate: float = 30
    ) -> int:
        """Write a range of an episode's frames as a video.

        Args:
            episode_id: The episode.
            out: A .gif or .mp4 file. MP4 needs the `video` extra.
            start: The first step.
            end: The step after the last. Defaults to the episode's length.
            rate: The frame rate, in frames per second.

        Returns:
            The number of frames.

        Raises:
            VisitorError: If the episode does not exist, the range is invalid, or `out` has another suffix.
        """
        return save_clip(self.store.open_episode(get_id(episode_id)), expand_path(out), start, end, rate)

    @retry_without_corrupt_files
    def report(self, out: str | Path, env: str | None = None, *, condition: str | None = None) -> None:
        """Write a report as one HTML file that opens offline.

        Args:
            out: The HTML file.
            env: The environment. Defaults to all of them.
            condition: The condition of the agent cards, highlights and reward terms. The returns and outcome
                rates always cover every condition, separately.

        Raises:
            VisitorError: If `env` or `condition` is not in the workspace, or `out` cannot be written.
        """
        from rlvisitor.app.presenters.report import write_report

        write_report(self._cache, expand_path(out), env, self.progress, condition_name=condition)
