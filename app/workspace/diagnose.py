"""Diagnoses."""

# `inspect.signature` must not evaluate the annotations that are imported only for type checking.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.workflows.common.validation import IdLike, reject_unknown_options, validate_options
from rlvisitor.app.workflows.diagnose.collector import ResultCallback
from rlvisitor.app.workflows.diagnose.diagnosis import run_diagnosis
from rlvisitor.app.workflows.diagnose.options import DEFAULT_SECONDS, DEFAULT_TIMEOUT_SECONDS, DiagnoseOptions
from rlvisitor.app.workflows.diagnose.report import (
    DiagnosisReport,
    build_diagnosis_report,
    load_diagnosis_report,
)
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.env_references import apply_env_source
from rlvisitor.app.workspace.base import WorkspaceBase

if TYPE_CHECKING:
    from rlvisitor.app.workflows.recording.in_process import EnvSource


class DiagnoseMethods(WorkspaceBase):
    """The methods of `Workspace` that run and read a diagnosis."""

    @reject_unknown_options
    def diagnose(
        self,
        source: str | Path | AgentEntry,
        env: EnvSource | None = None,
        *,
        seconds: float = DEFAULT_SECONDS,
        experiments: str | Sequence[str] = (),
        greedy: bool | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        workers: int | None = None,
        scheduler: str | None = None,
        name: str | None = None,
        frame_stack: int | None = None,
        statistics: str | Path | None = None,
        env_args: Mapping[str, Any] | str | None = None,
        wrappers: Sequence[Any] | None = (),
        custom_objects: Mapping[str, Any] | str | None = None,
        logs: str | Path | Sequence[str | Path] | None = (),
        activation: str | None = None,
        action_scaling: str | None = None,
        pixel_max: int | None = None,
        module: str | None = None,
        outputs: str | Sequence[str] = (),
        discount: float | None = None,
        on_result: ResultCallback | None = None,
    ) -> DiagnosisReport:
        """Run experiments on an agent and its run, and name the causes that they confirm.

        Each result is stored as it arrives, and replaces the agent's previous diagnosis.

        Args:
            source: A stored agent, or the zip, directory or "hf:OWNER/NAME" of one run. The run is added to
                the workspace, and its last checkpoint is diagnosed.
            env: The environment, as for `record`, if the checkpoint's files do not name it.
            seconds: The time budget. The diagnosis ends earlier once every answer is clear.
            experiments: The names of the experiments to run. Defaults to all of them.
            greedy: Whether actions are deterministic. Defaults to the agent's default condition.
            timeout: The seconds without a step after which a simulator counts as hung.
            workers: The number of processes. Defaults to the CPU count, up to 8.
            scheduler: The address of a Dask scheduler, whose workers then play the episodes.
            name: As for `record`.
            frame_stack: As for `record`.
            statistics: As for `record`.
            env_args: Arguments of the environment in every experiment, added to the agent's own.
            wrappers: As for `record`.
            custom_objects: As for `record`.
            logs: As for `record`.
            activation: As for `record`.
            action_scaling: As for `record`.
            pixel_max: As for `record`.
            module: As for `record`.
            outputs: As for `record`.
            discount: As for `record`.
            on_result: Called in this thread with each `ExperimentResult`, which a later one may replace.

        Returns:
            The `findings`, first those with a `cause`, and the result of each of the `experiments`.

        Raises:
            VisitorError: If an option is invalid, `source` does not load or holds several runs, or the
                simulator fails without any change.
        """
        if not isinstance(source, str | Path | AgentEntry):
            raise VisitorError(
                f"`source` must be a path or a stored agent, got {type(source).__name__}. "
                "For a live policy, diagnose the agent that `record` returns."
            )
        options = validate_options(
            DiagnoseOptions,
            seconds=seconds,
            experiments=[experiments] if isinstance(experiments, str) else experiments,
            greedy=greedy,
            timeout=timeout,
            workers=workers,
            scheduler=scheduler,
        )
        load_options = validate_options(
            LoadOptions,
            name=name,
            frame_stack=frame_stack,
            statistics=statistics,
            env_args=env_args,
            wrappers=wrappers,
            custom_objects=custom_objects,
            logs=logs,
            activation=activation,
            action_scaling=action_scaling,
            pixel_max=pixel_max,
            module=module,
            outputs=outputs,
            discount=discount,
        )
        source = source.id if isinstance(source, AgentEntry) else source
        diagnosis = run_diagnosis(
            self.store,
            source,
            options,
            apply_env_source(load_options, env),
            self.progress,
            self._trust,
            on_result,
        )
        return build_diagnosis_report(self.store, diagnosis)

    def diagnosis(self, agent: IdLike) -> DiagnosisReport | None:
        """Read the latest diagnosis of an agent, which may be unfinished.

        Args:
            agent: A stored agent.

        Returns:
            The report, as from `diagnose`, or None if the agent has not been diagnosed.

        Raises:
            VisitorError: If the workspace has no such agent.
        """
        return load_diagnosis_report(self.store, self._get_agent(agent).id)
