"""The ranking of run groups."""

from collections.abc import Mapping, Sequence

from rlvisitor.analysis.core.runs import RunGroup
from rlvisitor.app.workflows.common.corruption_retry import retry_without_corrupt_files
from rlvisitor.app.workflows.common.validation import reject_unknown_options, validate_options
from rlvisitor.app.workflows.runs.ranking.options import DEFAULT_METRIC, RankingOptions
from rlvisitor.app.workflows.runs.ranking.ranking import Ranking, rank_groups
from rlvisitor.app.workflows.runs.ranking.strata import choose_environment
from rlvisitor.app.workspace.base import WorkspaceBase


class RankingMethods(WorkspaceBase):
    """The method of `Workspace` that ranks run groups."""

    @retry_without_corrupt_files
    @reject_unknown_options
    def rank(
        self,
        groups: Sequence[str | RunGroup] | str = (),
        env: str | None = None,
        *,
        metric: str = DEFAULT_METRIC,
        step: int | None = None,
        condition: str | None = None,
        lower_is_better: bool = False,
        score_ranges: Mapping[str, tuple[float, float]] | None = None,
        behaviour: bool = True,
    ) -> Ranking:
        """Compare run groups across their seeds, and the behaviour of the two best.

        Args:
            groups: The groups, or their names. Defaults to all of the environment's.
            env: The only environment to compare in. Defaults to the one added last that has `groups`, and
                every other one that has groups of the same names.
            metric: The name of a recorded or logged metric, as `metrics` lists them.
            step: The training step at or before which each run is scored. Defaults to the end of each run.
            condition: The name of the episodes' condition. Defaults to the one that most runs have.
            lower_is_better: Whether `metric` is a cost, such as a loss.
            score_ranges: By environment, the scores to normalise to 0 and 1, such as random and human ones.
                With several environments, it defaults to the lowest and the highest score in each.
            behaviour: Whether to compare the behaviour of the two best groups, which reads their steps.

        Returns:
            The `sentence`, the `winner` if the runs establish one, the `groups` with their `iqm` and
            `profile`, the `pairs` with their `probability_of_improvement`, the `notes`, and the `behaviour`.

        Raises:
            VisitorError: If a group, `env`, `metric` or `condition` is unknown, or no run has a score.
        """
        items = [groups] if isinstance(groups, str | RunGroup) else groups
        options = validate_options(
            RankingOptions,
            groups=[item.name if isinstance(item, RunGroup) else item for item in items],
            env=env,
            metric=metric,
            step=step,
            condition=condition,
            lower_is_better=lower_is_better,
            score_ranges=score_ranges or {},
        )
        catalog = self._cache.get_catalog()
        environment = choose_environment(self.store, catalog, options)
        return rank_groups(self.store, catalog, environment, options, behaviour)
