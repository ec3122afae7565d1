"""The typed requests that jobs carry, one model for each task in `tasks.py`.

A page validates a request when it builds it. The queue stores it as JSON, for the worker to load.
"""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter

from rlvisitor.analysis.checks.check_file import CheckFile, parse_check_file
from rlvisitor.analysis.checks.spec import DEFAULT_EPISODES, CheckSpec
from rlvisitor.analysis.core.errors import wrap_validation_errors
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.analysis.importers.base import ImportOptions
from rlvisitor.app.url_state import TrainingTaskName
from rlvisitor.app.workflows.attachment.options import AttachOptions
from rlvisitor.app.workflows.comparison.what_if import WhatIfRequest
from rlvisitor.app.workflows.critical_step.planning import CriticalStepRequest
from rlvisitor.app.workflows.diagnose.options import DiagnoseOptions
from rlvisitor.app.workflows.feedback.correction import CorrectionOptions
from rlvisitor.app.workflows.feedback.simulated_training import SimulatedTrainingOptions
from rlvisitor.app.workflows.outcomes.rollout_sets import RolloutSetSpec
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.stress.options import StressOptions
from rlvisitor.app.workflows.trees.distillation import DistilOptions
from rlvisitor.app.workflows.trees.experiments import StudyOptions
from rlvisitor.app.workflows.trees.training import TreeOptions


class BaseJobRequest(FrozenModel):
    """The properties of a request that the permission checks and the embedding scheduler read."""

    # Pydantic's mypy plugin checks the types of constructor arguments only for a strict model.
    model_config = ConfigDict(strict=True)

    @property
    def episode_count(self) -> int | None:
        """The requested number of episodes, which the `max_episodes` setting limits."""
        return None

    @property
    def duration_seconds(self) -> float | None:
        """The requested time budget, which the `max_job_minutes` setting limits."""
        return None

    @property
    def env_arguments(self) -> object:
        """The arguments for an environment and its wrappers, in which a page may not pass a path."""
        return None

    @property
    def target_env(self) -> str | None:
        """The environment that the request names. Its embedding updates wait until the job has ended."""
        return None


class _EnvironmentRequest(BaseJobRequest):
    env_key: str

    @property
    def target_env(self) -> str:
        return self.env_key


class DemoRequest(BaseJobRequest):
    """A request to record a built-in demo."""

    task: Literal["demo"] = "demo"
    name: str


class RecordRequest(BaseJobRequest):
    """A request to record episodes of checkpoints or stored agents."""

    task: Literal["record"] = "record"
    sources: tuple[str, ...]
    """Agent ids, or paths and `hf:` names that `Permissions.resolve_source` returned."""
    options: RecordOptions = Field(default_factory=RecordOptions)
    load_options: LoadOptions = Field(default_factory=LoadOptions)

    @property
    def episode_count(self) -> int:
        return self.options.episodes

    @property
    def env_arguments(self) -> list[str]:
        return _format_env_arguments(self.load_options)

    @property
    def target_env(self) -> str | None:
        return self.load_options.env


class AttachRequest(BaseJobRequest):
    """A request to evaluate a network on imported trajectories."""

    task: Literal["attach"] = "attach"
    source: str
    """An agent id, or a path or an `hf:` name that `Permissions.resolve_source` returned."""
    data_id: str
    options: AttachOptions = Field(default_factory=AttachOptions)
    load_options: LoadOptions = Field(default_factory=LoadOptions)


class AdditionalRecordingRequest(BaseJobRequest):
    """A request to record more episodes of stored agents. Their episodes determine all other settings."""

    task: Literal["record_more"] = "record_more"
    agent_ids: tuple[str, ...] = Field(min_length=1)
    options: RecordOptions = Field(default_factory=RecordOptions)
    condition_name: str | None = None

    @property
    def episode_count(self) -> int:
        return self.options.episodes


class FollowRequest(BaseJobRequest):
    """A request to record the new checkpoints and logs of stored runs, as they appear."""

    task: Literal["follow"] = "follow"
    env_key: str
    """It is not the `target_env`, since embedding updates must not wait for this job."""
    directories: dict[str, str]
    """By run id, a directory that `Permissions.resolve_path` has accepted."""
    max_episodes: int
    idle_timeout: float
    timeout: float

    @property
    def episode_count(self) -> int:
        return self.max_episodes

    @property
    def duration_seconds(self) -> float:
        return self.timeout


class StressTestRequest(BaseJobRequest):
    """A request to play one or two agents under perturbations."""

    task: Literal["stress_test"] = "stress_test"
    agent_ids: tuple[str, ...] = Field(min_length=1, max_length=2)
    options: StressOptions

    @property
    def episode_count(self) -> int:
        return self.options.total_episode_count

    @property
    def env_arguments(self) -> list[str]:
        # As text, for the same reason as in `_format_env_arguments`.
        return [str(self.options.env_args), *(str(sweep.strengths) for sweep in self.options.sweeps)]


class RunChecksRequest(BaseJobRequest):
    """A request to record the episodes that some checks lack. The file's `paths` are ignored."""

    task: Literal["checks"] = "checks"
    text: str
    """The check file, as it was when the request was validated."""
    names: tuple[str, ...] = Field(min_length=1)

    @property
    def episode_count(self) -> int:
        return max(check.episodes or DEFAULT_EPISODES for check in self._list_checks())

    @property
    def env_arguments(self) -> list[str]:
        # As text, for the same reason as in `_format_env_arguments`.
        return [str(value) for check in self._list_checks() for value in (check.env_args, check.strength)]

    def load_check_file(self) -> CheckFile:
        return parse_check_file(self.text, "checks.toml")

    def _list_checks(self) -> list[CheckSpec]:
        return [*map(self.load_check_file().get_check, self.names)]


class DiagnoseRequest(BaseJobRequest):
    """A request to run the experiments on a stored agent or on a run."""

    task: Literal["diagnose"] = "diagnose"
    source: str
    """As an item of `RecordRequest.sources`."""
    options: DiagnoseOptions = Field(default_factory=DiagnoseOptions)
    load_options: LoadOptions = Field(default_factory=LoadOptions)

    @property
    def duration_seconds(self) -> float:
        return self.options.seconds

    @property
    def env_arguments(self) -> list[str]:
        return _format_env_arguments(self.load_options)


class ImportRequest(BaseJobRequest):
    """A request to import trajectories."""

    task: Literal["import"] = "import"
    path: str
    is_upload: bool = False
    """Whether `path` is an upload, whose directory is deleted after the import."""
    options: ImportOptions = Field(default_factory=ImportOptions)

    @property
    def target_env(self) -> str | None:
        return self.options.env


class EmbeddingRequest(_EnvironmentRequest):
    """A request to create an embedding."""

    task: Literal["embedding"] = "embedding"
    settings: EmbeddingSettings


class EmbeddingUpdateRequest(_EnvironmentRequest):
    """A request to add new episodes to an embedding, or to create an environment's first embedding."""

    task: Literal["embedding_update"] = "embedding_update"
    embedding_id: str | None
    is_final: bool
    """Whether no recording is adding episodes, so that the full embedding may replace a preview."""


class AuxiliaryEmbeddingsRequest(_EnvironmentRequest):
    """A request to create the embeddings that a layer of Explore needs."""

    task: Literal["auxiliary_embeddings"] = "auxiliary_embeddings"
    requested_settings: tuple[EmbeddingSettings, ...]


class PolicyDiffRequest(_EnvironmentRequest):
    """A request to evaluate an environment's comparable agents on all of its states."""

    task: Literal["policy_diff"] = "policy_diff"


class DisagreementsRequest(BaseJobRequest):
    """A request to find where one agent would act differently in another's episodes."""

    task: Literal["disagreements"] = "disagreements"
    leader_id: str
    other_id: str
    condition_name: str | None = None


class WhatIfRolloutsRequest(BaseJobRequest):
    """A request to run the rollouts of a what-if intervention."""

    task: Literal["what_if"] = "what_if"
    intervention: WhatIfRequest


class CriticalStepSearchRequest(BaseJobRequest):
    """A request to find an episode's critical step, and to render the rescued branch."""

    task: Literal["critical_step"] = "critical_step"
    search: CriticalStepRequest


class GeneratorRequest(BaseJobRequest):
    """A request to train an agent's generator of counterfactual images."""

    task: Literal["generator"] = "generator"
    agent_id: str


class RolloutSetRequest(BaseJobRequest):
    """A request to generate a rollout set."""

    task: Literal["rollout_set"] = "rollout_set"
    domain_reference: str
    """A value of `DashboardContext.domain_references`. The worker trusts it, and runs its code."""
    spec: RolloutSetSpec


class PolicySearchRequest(BaseJobRequest):
    """A request to optimise a domain's policy parameters for the reward `weights`."""

    task: Literal["policy_search"] = "policy_search"
    domain_reference: str
    """As in `RolloutSetRequest`."""
    initial_spec: RolloutSetSpec
    weights: dict[str, float]


class SavePolicyRequest(BaseJobRequest):
    """A request to save a feedback session's policy as an agent."""

    task: Literal["save_policy"] = "save_policy"
    session_id: str


class CorrectionRequest(BaseJobRequest):
    """A request to correct a copy of an agent with feedback on its steps."""

    task: Literal["correction"] = "correction"
    options: CorrectionOptions


class MethodComparisonRequest(BaseJobRequest):
    """A request to train with every feedback method, using a simulated trainer."""

    task: Literal["method_comparison"] = "method_comparison"
    options: SimulatedTrainingOptions

    @property
    def episode_count(self) -> int | None:
        return self.options.episodes

    @property
    def target_env(self) -> str:
        return self.options.env


class TreeRequest(BaseJobRequest):
    """A request to train a decision tree or an RPO network."""

    task: Literal["tree"] = "tree"
    options: TreeOptions

    @property
    def env_arguments(self) -> object:
        return self.options.env_args

    @property
    def target_env(self) -> str:
        return self.options.env


class DistilRequest(BaseJobRequest):
    """A request to distil an agent into a decision tree."""

    task: Literal["distil"] = "distil"
    options: DistilOptions


class StudyRequest(BaseJobRequest):
    """A request to run an experiment with decision trees."""

    task: Literal["study"] = "study"
    options: StudyOptions

    @property
    def target_env(self) -> str:
        return self.options.env


TrainingRequest = TreeRequest | DistilRequest | StudyRequest
"""A request whose task logs its progress, and can stop early and save its best result."""

JobRequest = (
    DemoRequest
    | RecordRequest
    | AdditionalRecordingRequest
    | FollowRequest
    | StressTestRequest
    | RunChecksRequest
    | DiagnoseRequest
    | ImportRequest
    | AttachRequest
    | EmbeddingRequest
    | EmbeddingUpdateRequest
    | AuxiliaryEmbeddingsRequest
    | PolicyDiffRequest
    | DisagreementsRequest
    | WhatIfRolloutsRequest
    | CriticalStepSearchRequest
    | GeneratorRequest
    | RolloutSetRequest
    | PolicySearchRequest
    | SavePolicyRequest
    | CorrectionRequest
    | MethodComparisonRequest
    | TrainingRequest
)


def load_request(request_json: str) -> JobRequest:
    """Load a request from `Job.request_json`."""
    return _get_request_adapter().validate_json(request_json)


def build_training_request(task: TrainingTaskName, raw_options: dict[str, Any]) -> TrainingRequest:
    """Build a request from the task name and options of a Trees form or of the URL key `work`.

    Raises:
        VisitorError: If an option is invalid.
    """
    with wrap_validation_errors():
        match task:
            case "tree":
                return TreeRequest(options=TreeOptions.model_validate(raw_options))
            case "distil":
                return DistilRequest(options=DistilOptions.model_validate(raw_options))
            case "study":
                return StudyRequest(options=StudyOptions.model_validate(raw_options))


def _format_env_arguments(load_options: LoadOptions) -> list[str]:
    """Return them as text, so that a check also covers dict keys, wrapper names and escape sequences."""
    wrappers = [f"{wrapper.path}({wrapper.arguments})" for wrapper in load_options.wrappers]
    return [str(load_options.env_args), *wrappers]


@cache
def _get_request_adapter() -> TypeAdapter[JobRequest]:
    """Build the union's schema on first use, so that it does not delay the server's start."""
    return TypeAdapter(Annotated[JobRequest, Field(discriminator="task")])
