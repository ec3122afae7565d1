"""Conversion and evaluation of each kind of policy. These functions import torch when they are called."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.agents.checkpoint import SB3_FORMAT, Checkpoint, RunConfig
from rlvisitor.analysis.agents.policy_files.formats import open_policy
from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive
from rlvisitor.analysis.agents.sb3.vec_normalize import MISSING_STATISTICS_ERROR, read_statistics
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.formatting import format_compact
from rlvisitor.analysis.core.run_paths import format_run_name
from rlvisitor.app.workflows.attachment.evaluation import Evaluation, evaluate_network
from rlvisitor.app.workflows.attachment.imported_steps import ImportedSteps
from rlvisitor.app.workflows.attachment.options import AttachOptions
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, apply_load_options

if TYPE_CHECKING:
    from rlvisitor.analysis.agents.attachment.conversion import Choice, FittedNetwork, TargetData


def choose_run_settings(
    checkpoint: Checkpoint, data: ImportedSteps, options: AttachOptions, trust: bool
) -> Choice:
    """Return the `Choice` for the policy files of the run whose last checkpoint is `checkpoint`."""
    from rlvisitor.analysis.agents.attachment.conversion import choose_settings

    with wrap_load_errors(checkpoint.file):
        reader = open_policy(checkpoint.file, checkpoint.format, checkpoint.network_options, trust)
        return choose_settings(reader, checkpoint, _describe_target(data, options))


def evaluate_checkpoint(
    checkpoint: Checkpoint,
    choice: Choice | None,
    data: ImportedSteps,
    options: AttachOptions,
    directory: Path,
    trust: bool,
) -> Evaluation:
    """Evaluate a file. `choice` is None for an SB3 zip."""
    from rlvisitor.analysis.agents.attachment.conversion import fit_policy_file

    target = _describe_target(data, options)
    with wrap_load_errors(checkpoint.file):
        if choice is None:
            return evaluate_network(_fit_zip(checkpoint, target, trust), data, directory, trust)
        reader = open_policy(checkpoint.file, checkpoint.format, checkpoint.network_options, trust)
        return evaluate_network(fit_policy_file(reader, checkpoint, target, choice), data, directory, trust)


def evaluate_stored_agent(
    agent_id: str, run_name: str, data: ImportedSteps, options: AttachOptions, directory: Path, trust: bool
) -> Evaluation:
    from rlvisitor.analysis.agents.attachment.conversion import fit_stored_agent

    spec, files = data.store.read_agent_spec(agent_id), data.store.read_agent_files(agent_id)
    spec = spec.model_copy(update={"run": run_name, "pipeline": (f"The network of the agent {agent_id}",)})
    with wrap_load_errors(f"the agent {agent_id}"):
        network = fit_stored_agent(spec, dict(files), _describe_target(data, options))
        return evaluate_network(network, data, directory, trust)


def evaluate_live_policy(
    policy: Any, data: ImportedSteps, options: AttachOptions, load_options: LoadOptions, directory: Path
) -> Evaluation:
    """Evaluate an SB3 model or a torch module of this process, whose code is therefore trusted."""
    import torch

    from rlvisitor.analysis.agents.attachment import conversion
    from rlvisitor.analysis.agents.run_settings import RunSettings
    from rlvisitor.analysis.agents.state_dicts.user_modules import ModuleReader
    from rlvisitor.analysis.agents.state_dicts.weights import Weights
    from rlvisitor.app.workflows.recording import policy_conversion

    class_name, target = type(policy).__name__, _describe_target(data, options)
    is_model = policy_conversion.is_sb3_model(policy)
    if not (is_model or isinstance(policy, torch.nn.Module)):
        raise VisitorError(
            f"`policy` must be a path, an agent's id, an SB3 model or a torch module, got {class_name}."
        )
    step = policy.num_timesteps if is_model else options.step
    name = class_name if step is None else f"{format_compact(step)} steps"
    checkpoint = Checkpoint(
        Path(class_name),
        RunConfig(),
        Path(class_name),
        name,
        step,
        None,
        format=SB3_FORMAT if is_model else "",
    )
    checkpoint = apply_load_options(checkpoint, load_options)
    with wrap_load_errors(class_name):
        if is_model:
            archive = policy_conversion.build_archive(policy)
            statistics = policy_conversion.find_statistics(policy, archive, load_options.statistics, None)
            network = conversion.fit_sb3_archive(archive, RunConfig(), statistics, target, True, {})
            network = _name_network(network, checkpoint)
        else:
            reader = ModuleReader(lambda _: policy, class_name, RunSettings(), Weights({}))
            choice = conversion.choose_settings(reader, checkpoint, target)
            network = conversion.fit_policy_file(reader, checkpoint, target, choice)
        return evaluate_network(network, data, directory, trust=True)


def _fit_zip(checkpoint: Checkpoint, target: TargetData, trust: bool) -> FittedNetwork:
    from rlvisitor.analysis.agents.attachment.conversion import fit_sb3_archive

    statistics = read_statistics(checkpoint.statistics) if checkpoint.statistics else None
    if checkpoint.statistics_error or (checkpoint.needs_statistics and statistics is None):
        raise VisitorError(checkpoint.statistics_error or MISSING_STATISTICS_ERROR)
    archive = CheckpointArchive(checkpoint.file)
    network = fit_sb3_archive(
        archive, checkpoint.config, statistics, target, trust, checkpoint.custom_objects
    )
    return _name_network(network, checkpoint)


def _name_network(network: FittedNetwork, checkpoint: Checkpoint) -> FittedNetwork:
    spec = network.spec
    notes = [f"Statistics from {checkpoint.statistics.name}"] if checkpoint.statistics else []
    fields = {
        "name": checkpoint.name,
        "training_step": checkpoint.training_step,
        "run": format_run_name(checkpoint.run.name, spec.algorithm),
        "source": str(checkpoint.run),
        "pipeline": (*spec.pipeline, *notes, *filter(None, [checkpoint.statistics_note])),
    }
    return replace(network, spec=spec.model_copy(update=fields))


def _describe_target(data: ImportedSteps, options: AttachOptions) -> TargetData:
    from rlvisitor.analysis.agents.attachment.conversion import TargetData

    return TargetData(
        data.spec, data.read_sample, options.inputs, options.action_count, options.action_bounds
    )
