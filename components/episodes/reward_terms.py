"""The panel of reward terms: a signed stacked bar for each checkpoint, and for each episode of one."""

from collections.abc import Mapping, Sequence
from itertools import cycle, groupby

from dash import html

from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.outcomes.reward_term_totals import CheckpointTerms, EpisodeTerms, RewardTermTotals
from rlvisitor.components.common.colours import CATEGORICAL_PALETTE, GREY
from rlvisitor.components.common.controls import Node, build_button, build_swatch, paginate_items
from rlvisitor.components.episodes.captions import format_episode_title

# No term has this name, since it fits no naming convention.
REMAINDER = "remainder"
EPISODES_PER_PAGE = 20


def build_reward_terms_panel(
    totals: RewardTermTotals,
    titles: Mapping[str, str],
    open_agent_id: str = "",
    page: int = 0,
    is_static: bool = False,
) -> html.Div:
    """Build a row for each checkpoint of `totals`, which must have at least one.

    Args:
        totals: The terms.
        titles: The title of each checkpoint within its run, by agent id.
        open_agent_id: The checkpoint whose values and episodes are listed under its row.
        page: The page of those episodes.
        is_static: If True, as in the report, there are no buttons and every row lists its values.
    """
    colours = dict(zip(totals.term_names, cycle(CATEGORICAL_PALETTE)))
    if any(episode.remainder for checkpoint in totals.checkpoints for episode in checkpoint.episodes):
        colours[REMAINDER] = GREY
    open_checkpoint = next((item for item in totals.checkpoints if item.agent == open_agent_id), None)
    episodes, pager = paginate_items(
        open_checkpoint.episodes if open_checkpoint else (), page, EPISODES_PER_PAGE, "terms_page"
    )
    chart = _StackedBars(colours, [*totals.checkpoints, *episodes])
    rows: list[Node] = [
        html.Div(
            [html.Span("Checkpoint"), html.Span("Mean sum per episode"), html.Span("Return")],
            className="term-row hint",
        )
    ]
    for run, group in groupby(totals.checkpoints, key=lambda checkpoint: checkpoint.run):
        checkpoints = [*group]
        # The row of a run's only checkpoint is also its heading.
        is_heading = len(checkpoints) == 1 and titles[checkpoints[0].agent] == run
        rows.append(None if is_heading else html.H3(run))
        for checkpoint in checkpoints:
            title, is_open = titles[checkpoint.agent], checkpoint is open_checkpoint
            label: Node = html.B(title) if is_heading else title
            cells = chart.build_cells(label, checkpoint, checkpoint.mean_return)
            if is_static:
                rows += [html.Div(cells, className="term-row"), chart.build_values(checkpoint)]
                continue
            rows.append(
                build_button(
                    cells,
                    f"{title}: {'hide' if is_open else 'list'} its "
                    f"{format_count(len(checkpoint.episodes), 'episode')}",
                    "term-row",
                    aria_expanded=is_open,
                    data_set={"terms_agent": None if is_open else checkpoint.agent},
                )
            )
            if is_open:
                episode_rows = [_build_episode_row(chart, episode) for episode in episodes]
                rows.append(
                    html.Div(
                        [chart.build_values(checkpoint), *episode_rows, pager], className="term-episodes"
                    )
                )
    return html.Div(
        [chart.build_legend(), html.Div(rows), *(html.P(note, className="hint") for note in totals.notes)],
        className="reward-terms",
    )


class _StackedBars:
    """Bars on one axis, with positive terms stacked to the right of zero and negative ones to the left."""

    def __init__(self, colours: Mapping[str, str], items: Sequence[CheckpointTerms | EpisodeTerms]) -> None:
        self._colours = colours
        rows = [self._get_values(item).values() for item in items]
        self._low = min(sum(min(value, 0) for value in row) for row in rows)
        self._span = max(sum(max(value, 0) for value in row) for row in rows) - self._low or 1

    def build_legend(self) -> html.Div:
        entries = [html.Span([build_swatch(colour), name]) for name, colour in self._colours.items()]
        return html.Div(entries, className="term-values")

    def build_values(self, item: CheckpointTerms) -> html.Div:
        entries = [
            html.Span([build_swatch(self._colours[name]), name, html.B(format_number(value))])
            for name, value in self._get_values(item).items()
        ]
        return html.Div(entries, className="term-values")

    def build_cells(
        self, label: Node, item: CheckpointTerms | EpisodeTerms, total_reward: float | None
    ) -> list[Node]:
        segments, left, right = [], 0.0, 0.0
        for name, value in self._get_values(item).items():
            start = right if value > 0 else left + value
            left, right = left + min(value, 0), right + max(value, 0)
            style = {
                "left": self._format_position(start),
                "width": f"{abs(value) / self._span:.2%}",
                "background": self._colours[name],
            }
            segments.append(html.I(style=style, title=f"{name}: {format_number(value)}"))
        segments.append(html.I(className="term-zero", style={"left": self._format_position(0)}))
        return [
            html.Span(label, className="term-label"),
            html.Span(segments, className="term-bar"),
            html.B(format_number(total_reward)),
        ]

    def _format_position(self, value: float) -> str:
        return f"{(value - self._low) / self._span:.2%}"

    def _get_values(self, item: CheckpointTerms | EpisodeTerms) -> dict[str, float]:
        has_remainder = REMAINDER in self._colours
        return item.terms | ({REMAINDER: item.remainder or 0.0} if has_remainder else {})


def _build_episode_row(chart: _StackedBars, episode: EpisodeTerms) -> html.Button:
    label = format_episode_title(episode.title, episode.outcome)
    return build_button(
        chart.build_cells(label, episode, episode.total_reward),
        f"Open {label}",
        "term-row",
        data_set={"episode": episode.episode, "t": 0},
    )
