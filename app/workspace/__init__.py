"""`rlvisitor.Workspace`, the Python API. Each module of this package holds the methods of one feature."""

from pathlib import Path

from rlvisitor.app.workspace.agents import AgentMethods
from rlvisitor.app.workspace.attachment import AttachmentMethods
from rlvisitor.app.workspace.checks import CheckMethods
from rlvisitor.app.workspace.comparison import ComparisonMethods
from rlvisitor.app.workspace.critical_step import CriticalStepMethods
from rlvisitor.app.workspace.diagnose import DiagnoseMethods
from rlvisitor.app.workspace.embedding import EmbeddingMethods
from rlvisitor.app.workspace.explanations import ExplanationMethods
from rlvisitor.app.workspace.export import ExportMethods
from rlvisitor.app.workspace.feedback import FeedbackMethods
from rlvisitor.app.workspace.metrics import MetricMethods
from rlvisitor.app.workspace.outcomes import OutcomeMethods
from rlvisitor.app.workspace.query import QueryMethods
from rlvisitor.app.workspace.ranking import RankingMethods
from rlvisitor.app.workspace.recording import RecordingMethods
from rlvisitor.app.workspace.runs import RunMethods
from rlvisitor.app.workspace.stress import StressMethods
from rlvisitor.app.workspace.success import SuccessMethods
from rlvisitor.app.workspace.summaries import SummaryMethods
from rlvisitor.app.workspace.trees import TreeMethods
from rlvisitor.cache.merge import MergeResult, merge_workspaces


class Workspace(
    RecordingMethods,
    AgentMethods,
    AttachmentMethods,
    DiagnoseMethods,
    EmbeddingMethods,
    ExplanationMethods,
    RunMethods,
    StressMethods,
    SuccessMethods,
    SummaryMethods,
    CheckMethods,
    ComparisonMethods,
    CriticalStepMethods,
    MetricMethods,
    OutcomeMethods,
    TreeMethods,
    FeedbackMethods,
    QueryMethods,
    RankingMethods,
    ExportMethods,
):
    """A directory of agents, their episodes and the analyses of them. The first write creates it.

    Every parameter that takes an id also takes the agent, episode, map, rollout set or feedback session that
    another method returned. Invalid input, including an unknown keyword option, raises `VisitorError`.

    Args:
        path: The directory. Defaults to the `workspace` setting.
        progress: Called during long operations with a message and the completed fraction, from 0 to 1.
        trust: Whether to load agents whose classes, wrappers or environments are custom code. Loading them
            executes that code.
        run: Called as `run(function, *arguments)` to render deferred frames from a replay. The server passes
            a function that runs it in a worker process.

    Attributes:
        labels: The step labels. Iterable, with `add`, `add_query`, `edit`, `delete`, `undo`, `redo`, `save`
            and `load`.

    Raises:
        VisitorError: If `path` cannot become a workspace, or a newer rlvisitor wrote it.

    Example:
        workspace = rlvisitor.Workspace("runs/analysis")
        [agent] = workspace.record("ppo_cartpole.zip", "CartPole-v1", episodes=3)
        workspace.embed(method="pca")
        steps = workspace.steps()
    """

    def __repr__(self) -> str:
        return f"Workspace({str(self.store.root)!r})"

    def merge(self, other: Workspace | str | Path) -> MergeResult:
        """Add the contents of another workspace. It is only read, and nothing in this one is deleted.

        Args:
            other: The source workspace, or its directory.

        Returns:
            The count of `added` items by kind, and messages about `differences` and `skipped` items.

        Raises:
            VisitorError: If `other` is not a workspace, is this workspace, or has a newer format.
        """
        source_path = other.store.root if isinstance(other, Workspace) else Path(other)
        return merge_workspaces(self.store, source_path, self.progress)


def as_workspace(workspace: Workspace | str | Path) -> Workspace:
    """Return `workspace` if it is a `Workspace`, else open the one at that path."""
    return workspace if isinstance(workspace, Workspace) else Workspace(workspace)
