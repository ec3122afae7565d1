"""Behaviour that is common to all methods of `Workspace`."""

import inspect
import pydoc
import re

import pytest

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.analysis.importers.base import ImportOptions
from rlvisitor.app.workflows.comparison.disagreements import DisagreementOptions
from rlvisitor.app.workflows.comparison.what_if import WhatIfRequest
from rlvisitor.app.workflows.critical_step.planning import CriticalStepRequest
from rlvisitor.app.workflows.feedback.correction import CorrectionOptions
from rlvisitor.app.workflows.feedback.simulated_training import SimulatedTrainingOptions
from rlvisitor.app.workflows.outcomes.rollout_sets import RolloutSetOptions
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.in_process import LivePolicyOptions
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.summaries.demonstrations import DemonstrationOptions
from rlvisitor.app.workflows.summaries.highlights import HighlightOptions
from rlvisitor.app.workflows.trees.distillation import DistilOptions
from rlvisitor.app.workflows.trees.experiments import StudyOptions
from rlvisitor.app.workflows.trees.training import TreeOptions
from rlvisitor.app.workspace.arguments import UnsetArgument
from tests.support.envs import Corridor, move_right

PUBLIC_METHODS = [name for name in dir(Workspace) if not name.startswith("_")]
OPTIONS_MODELS = {
    "record": [RecordOptions, LoadOptions, LivePolicyOptions],
    "import_": [ImportOptions],
    "demo": [RecordOptions],
    "embed": [EmbeddingSettings],
    "highlights": [HighlightOptions],
    "demonstrations": [DemonstrationOptions],
    "disagreements": [DisagreementOptions],
    "what_if": [WhatIfRequest],
    "critical_step": [CriticalStepRequest],
    "outcomes": [RolloutSetOptions],
    "optimize": [RolloutSetOptions],
    "tree": [TreeOptions],
    "distil": [DistilOptions],
    "study": [StudyOptions],
    "teach": [SimulatedTrainingOptions],
    "race": [SimulatedTrainingOptions],
    "correct": [CorrectionOptions],
}
# Fields that the method fills from a parameter of another name, or that only other workflows set.
FIELDS_WITHOUT_PARAMETER = {
    "record": {"samples"},
    "what_if": {"episode"},
    "critical_step": {"episode"},
    "correct": {"agent"},
}
PARAMETERS_WITHOUT_FIELD = {
    "disagreements": {"condition"},
    "outcomes": {"condition"},
    "record": {"more", "condition", "follow", "idle_timeout"},
    "correct": {"label", "finding", "link"},
}
# Parameters whose default is None, because the method or the model computes the value.
COMPUTED_DEFAULTS = {
    "record": {"env_args", "custom_objects"},
    "demo": {"episodes"},
    "correct": {"steps", "lesson"},
}


def get_parameters(method_name):
    parameters = dict(inspect.signature(getattr(Workspace, method_name)).parameters)
    del parameters["self"]
    return parameters


def get_default(parameter):
    return parameter.default.default if isinstance(parameter.default, UnsetArgument) else parameter.default


def record_episode(workspace):
    return workspace.record(move_right, Corridor(6), episodes=1)[0].episodes[0].id


def test_paths_expand_tilde(workspace, tmp_path, monkeypatch):
    episode = record_episode(workspace)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(workspace.store.root)
    workspace.labels.add("a", {episode: [(0, 2)]})
    workspace.labels.save("~/labels.json")
    workspace.labels.load("~/labels.json")
    workspace.export("~/steps.csv")
    assert {path.name for path in tmp_path.iterdir()} == {"workspace", "labels.json", "steps.csv"}


def test_steps_applies_link_to_named_environment(workspace):
    workspace.labels.add("a", {record_episode(workspace): [(1, 3)]})
    workspace.record(lambda observation: 0, "CartPole-v1", episodes=1, frames=False)
    assert workspace.steps("Corridor", link="focus=label:a")["t"].tolist() == [1, 2]


def test_returned_objects_are_accepted_as_ids(workspace):
    first, second = (workspace.record(move_right, Corridor(6), episodes=2, name=name)[0] for name in "ab")
    episode = workspace.episode(first.episodes[0])
    assert workspace.compare(first, second) == workspace.compare(first.id, second.id)
    assert workspace.highlights(first) == workspace.highlights(first.id)
    assert workspace.outcomes(first).id == first.id
    workspace.delete(episode)
    assert [len(agent.episodes) for agent in workspace.agents()] == [1, 2]
    for invalid_call, message in (
        (lambda: workspace.compare([first, second]), "got list"),
        (lambda: workspace.what_if(second.episodes[0], 6, agent=first), "steps 0 to 5, got 6"),
        (lambda: workspace.optimize(first), "a is an agent"),
    ):
        with pytest.raises(VisitorError, match=message):
            invalid_call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episods": 1}, "Did you mean 'episodes'"),
        ({"wraper": "x"}, "Did you mean 'wrappers'"),
        ({"zzz": 1}, "no option 'zzz'. Choose from: episodes, seed"),
    ],
)
def test_unknown_option_suggests_nearest_name(workspace, options, message):
    with pytest.raises(VisitorError, match=message):
        workspace.record(move_right, Corridor(), **options)


@pytest.mark.parametrize("method_name", OPTIONS_MODELS)
def test_unknown_option_raises_visitor_error(workspace, method_name):
    with pytest.raises(VisitorError, match="zzz"):
        getattr(workspace, method_name)(zzz=1)


@pytest.mark.parametrize("method_name", OPTIONS_MODELS)
def test_signature_matches_options_models(method_name):
    parameters = get_parameters(method_name)
    fields = {
        name: field for model in OPTIONS_MODELS[method_name] for name, field in model.model_fields.items()
    }
    keyword_names = {
        name for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY
    }
    assert fields.keys() - parameters.keys() == FIELDS_WITHOUT_PARAMETER.get(method_name, set())
    assert keyword_names - fields.keys() == PARAMETERS_WITHOUT_FIELD.get(method_name, set())
    for name in fields.keys() & parameters.keys():
        if name in COMPUTED_DEFAULTS.get(method_name, ()):
            expected = None
        elif fields[name].is_required():
            expected = inspect.Parameter.empty
        else:
            expected = fields[name].get_default(call_default_factory=True)
        assert get_default(parameters[name]) == expected, name


@pytest.mark.parametrize("method_name", PUBLIC_METHODS)
def test_method_documents_every_parameter(method_name):
    method, parameters = getattr(Workspace, method_name), get_parameters(method_name)
    docstring = inspect.getdoc(method)
    arguments_section = docstring.partition("Args:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^    \*?(\w+):", arguments_section, re.MULTILINE) == [*parameters]
    assert ("Returns:" in docstring) == (inspect.signature(method).return_annotation not in (None, "None"))
    assert "Raises:" in docstring or not parameters
    for parameter in parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty


def test_help_shows_every_method_with_its_defaults():
    text = pydoc.render_doc(Workspace, renderer=pydoc.plaintext)
    assert [name for name in PUBLIC_METHODS if f"|  {name}(" not in text] == []
    assert "neighbours: int = 12" in text


def test_passing_a_default_differs_from_omitting_it(workspace):
    [agent] = workspace.record(move_right, Corridor(6), episodes=1)
    with pytest.raises(VisitorError, match="seed"):
        workspace.outcomes(agent, seed=0)
    with pytest.raises(VisitorError, match="weights"):
        workspace.demonstrations(agent, weights=get_default(get_parameters("demonstrations")["weights"]))
    with pytest.raises(VisitorError, match="discount"):
        workspace.record(agent, discount=None)


def test_import_warning_points_to_the_caller(workspace, tmp_path):
    (path := tmp_path / "log.csv").write_text("episode,state,action,reward\n0,0,1,1\n0,1,0,1\n")
    workspace.import_(path)
    with pytest.warns(match="Already imported") as warning_records:
        workspace.import_(path)
    assert {record.filename for record in warning_records} == {__file__}
