"""The state of each page, parsed from the URL's query string, so that a link reproduces the view.

Each URL key is defined once, as a model field with a `UrlKey` annotation. The field names are released, and
an unknown key is ignored, so renaming a field silently breaks existing links.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, ValidationError, field_validator

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.selection import SelectionQuery, StepKey, ValueRange
from rlvisitor.analysis.core.success.outcome import Outcome
from rlvisitor.analysis.embedding.decision_points import DEFAULT_RADIUS, MAX_RADIUS, MIN_RADIUS
from rlvisitor.analysis.embedding.spatial_index import Box
from rlvisitor.analysis.outcomes.rollouts import RolloutFilter

MAX_LASSO_VERTICES = 500
MAX_TERMS = 200
MAX_CHART_COUNT = 24
DEFAULT_EMBEDDING_BY_LAYER = {"transitions": "transitions", "activations": "observations"}


@dataclass(frozen=True)
class UrlKey:
    """How a field is encoded in the URL, and how the browser treats it.

    Attributes:
        slices: The ids of the Dash stores that receive the key. The browser updates a store only when one
            of its keys changes, so a callback runs only for the keys that it reads. A key without slices
            triggers no callback.
        reset_by: The keys whose change invalidates this one. The browser then removes it.
        is_json: Whether each value is JSON instead of plain text.
        is_repeated: Whether every occurrence of the key is read. Otherwise only the last one is.
        is_explicit: Whether a menu writes the key even for its default value. Such a default depends on
            the workspace or on other keys, so an absent key could later mean another value.
    """

    slices: tuple[str, ...] = ()
    reset_by: tuple[str, ...] = ()
    is_json: bool = False
    is_repeated: bool = False
    is_explicit: bool = False


_ENV = ("env",)
_DOMAIN = ("domain",)
_PANE_SLICES = ("map-view", "map2-view")
_SECOND_EMBEDDING_SLICES = ("layer-view", "map2-view")
_SELECTION_SLICES = (
    "selection-view",
    *_PANE_SLICES,
    "reward-view",
    "episodes-view",
    "training-view",
    "correction-view",
)
_EMBEDDING_SLICES = ("embedding-view", "layer-view", *_SELECTION_SLICES, "query-view", "branch-view")
_COMPARE_SLICES = ("compare-view", "replay-view", "disagreements-view")
_HIGHLIGHTS_SLICES = ("pair-view", "gallery-view", "summary-view")
_RUNS_SLICES = ("runs-view", "curves-view", "checkpoint-view", "ranking-view", "checks-view")
_ENV_SLICES = (
    *_EMBEDDING_SLICES,
    "list-view",
    *_COMPARE_SLICES,
    *_HIGHLIGHTS_SLICES,
    "diagnose-view",
    *_RUNS_SLICES,
)
_ROLLOUT_SET_SLICES = ("sets-view", "forms-view", "outcome-view")
_CURVES_KEY = UrlKey(("curves-view",))
_DEMONSTRATIONS_KEY = UrlKey(("demonstrations-view",))
_VALUE_RANGES_KEY = UrlKey(_SELECTION_SLICES, reset_by=_ENV, is_json=True, is_repeated=True)


def extract_query_string(link: str) -> str:
    """Return the query string of `link`, which is a URL or already a query string."""
    try:
        return urlsplit(link).query if "?" in link else link
    except ValueError as error:
        raise VisitorError(
            f"link must be a URL or its query string, not {link!r}: {error}. Copy it from the address bar."
        ) from error


def build_range_params(episode: str, t: int, start: int, end: int) -> dict[str, object]:
    """Build the URL parameters that put the cursor at step `t` and zoom the reward view to a step range.

    The zoom window extends the range from `start` to `end` by its own length on each side.
    """
    margin = end - start
    window = [[episode, max(0, start - margin)], [episode, end + margin]]
    return {"episode": episode, "t": t, "window": json.dumps(window)}


def _validate_box(box: Box) -> Box:
    if not (0 < box.right - box.left < 1e30 and 0 < box.top - box.bottom < 1e30):
        raise ValueError(f"the width and height must be in (0, 1e30), got {box}")
    return box


def _validate_polygon(coordinates: tuple[float, ...]) -> tuple[float, ...]:
    if len(coordinates) % 2 or len(coordinates) < 6 or max(map(abs, coordinates)) > 1e30:
        raise ValueError("a polygon must have at least 3 (x, y) vertices, with coordinates up to 1e30")
    return coordinates


def _validate_step_range(step_range: tuple[float, float]) -> tuple[float, float]:
    if not -1e19 < step_range[0] < step_range[1] < 1e19:
        raise ValueError(f"the steps must increase within (-1e19, 1e19), got {step_range}")
    return step_range


StepRange = Annotated[tuple[float, float], AfterValidator(_validate_step_range)] | None
Zoom = Annotated[Box, AfterValidator(_validate_box)] | None
Polygon = Annotated[
    tuple[float, ...], Field(max_length=2 * MAX_LASSO_VERTICES), AfterValidator(_validate_polygon)
]
Weights = dict[str, Annotated[float, Field(gt=-1e15, lt=1e15)]]
Layer = Literal["states", "decisions", "activations", "transitions", "split"]
RewardColumn = Literal["reward", "cumulative_reward", "future_reward", "true_return"]
FrequencyUnit = Literal["steps", "episodes"]
TrainingTaskName = Literal["tree", "distil", "study"]


class Pane(NamedTuple):
    """The state of one of the embeddings that Explore displays side by side."""

    embedding_key: str
    colour: str
    zoom: Box | None
    category_token: str = ""
    """The only category to display, such as `agent:ID`, or empty for every step."""


class _UrlState(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, query: str | None) -> Self:
        """Parse a query string. An invalid value gets its default, so an old or corrupt link still opens."""
        values: dict[str, object] = {}
        for name, texts in parse_qs(query or "").items():
            if key := URL_KEYS.get(name):
                with suppress(ValueError, RecursionError):
                    decoded_values = [json.loads(text) if key.is_json else text for text in texts]
                    values[name] = decoded_values if key.is_repeated else decoded_values[-1]
        if embedding_key := DEFAULT_EMBEDDING_BY_LAYER.get(str(values.get("layer"))):
            values.setdefault("map", embedding_key)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            invalid_names = {detail["loc"][0] for detail in error.errors()}
            return cls.model_validate({name: values[name] for name in values if name not in invalid_names})


class _EnvironmentState(_UrlState):
    env: Annotated[str, UrlKey((*_ENV_SLICES, *_ROLLOUT_SET_SLICES), is_explicit=True)] = ""


class _ConditionState(_UrlState):
    condition: Annotated[
        str,
        UrlKey(
            (
                *_COMPARE_SLICES,
                *_HIGHLIGHTS_SLICES,
                "demonstrations-view",
                *_ROLLOUT_SET_SLICES,
                *_RUNS_SLICES,
            ),
            reset_by=_ENV,
        ),
    ] = ""
    """The name of the condition whose statistics are displayed, or empty for the default one."""


class _AgentState(_UrlState):
    agent: Annotated[
        str,
        UrlKey((*_HIGHLIGHTS_SLICES, "correction-view", "diagnose-view"), reset_by=_ENV, is_explicit=True),
    ] = ""


class _AgentPairState(_AgentState):
    other: Annotated[str, UrlKey((*_HIGHLIGHTS_SLICES, "diagnose-view"), reset_by=_ENV)] = ""


class _TabState(_UrlState):
    tab: Annotated[str, UrlKey(("diagnose-view", *_RUNS_SLICES))] = Field("", validate_default=True)
    """One of the page's tabs. Any other value selects its first tab."""


class _SeedState(_UrlState):
    seed: Annotated[int | None, UrlKey(("replay-view", "checkpoint-view"), reset_by=_ENV)] = None
    """The seed of the replayed episodes."""


class _TargetState(_UrlState):
    target: Annotated[str, UrlKey(("gallery-view",), reset_by=_ENV)] = ""
    """The action or value to attribute, or the action that a counterfactual must produce."""


class ExploreState(_EnvironmentState):
    """The state of the Explore page. Keys that end in 2 belong to the second pane."""

    map: Annotated[str, UrlKey(_EMBEDDING_SLICES, reset_by=_ENV, is_explicit=True)] = ""
    colour: Annotated[str, UrlKey(_PANE_SLICES)] = ""
    zoom: Annotated[Zoom, UrlKey(("map-view",), reset_by=("env", "map"), is_json=True)] = None
    show: Annotated[str, UrlKey(("map-view",), reset_by=_ENV)] = ""
    map2: Annotated[str, UrlKey(_SECOND_EMBEDDING_SLICES, reset_by=_ENV, is_explicit=True)] = ""
    colour2: Annotated[str, UrlKey(("map2-view",))] = ""
    zoom2: Annotated[
        Zoom, UrlKey(("map2-view",), reset_by=("env", "map2", "layer", "encoder", "depth"), is_json=True)
    ] = None
    show2: Annotated[str, UrlKey(("map2-view",), reset_by=_ENV)] = ""
    layer: Annotated[Layer, UrlKey(("layer-view", *_PANE_SLICES))] = "states"
    encoder: Annotated[str, UrlKey(_SECOND_EMBEDDING_SLICES, reset_by=_ENV, is_explicit=True)] = ""
    """The agent whose activations are embedded."""
    depth: Annotated[str, UrlKey(_SECOND_EMBEDDING_SLICES, reset_by=_ENV)] = ""
    """The layer of the encoder's network."""
    merge: Annotated[float, UrlKey(("map-view",))] = Field(DEFAULT_RADIUS, ge=MIN_RADIUS, le=MAX_RADIUS)
    """The radius within which states are merged into one node of the decision graph."""
    under: Annotated[bool, UrlKey(("layer-view", "map-view"))] = False
    """Whether the states are drawn beneath the decision graph."""
    paths: Annotated[bool, UrlKey(_PANE_SLICES)] = True
    thumbnails: Annotated[bool, UrlKey(_PANE_SLICES)] = True
    focus: Annotated[
        tuple[str, ...], UrlKey((*_SELECTION_SLICES, "terms-view"), reset_by=_ENV, is_repeated=True)
    ] = Field((), max_length=MAX_TERMS)
    where: Annotated[str, UrlKey((*_SELECTION_SLICES, "query-view"), reset_by=_ENV)] = ""
    """The text of a query. It is not validated here, since an invalid value would select every step."""
    only: Annotated[bool, UrlKey(_SELECTION_SLICES, reset_by=_ENV)] = False
    lasso: Annotated[Polygon, UrlKey(_SELECTION_SLICES, reset_by=_ENV, is_json=True)] = ()
    lasso_map: Annotated[str, UrlKey(_SELECTION_SLICES, reset_by=("env", "lasso"))] = ""
    lasso_within: Annotated[str, UrlKey(_SELECTION_SLICES, reset_by=("env", "lasso"))] = ""
    mark: Annotated[tuple[ValueRange, ...], _VALUE_RANGES_KEY] = Field((), max_length=MAX_TERMS)
    hide: Annotated[tuple[ValueRange, ...], _VALUE_RANGES_KEY] = Field((), max_length=MAX_TERMS)
    reward: Annotated[RewardColumn, UrlKey(("reward-view",))] = "cumulative_reward"
    curve: Annotated[str, UrlKey(("reward-view",))] = ""
    """The column on the reward view's secondary axis."""
    window: Annotated[
        tuple[StepKey, StepKey] | None, UrlKey(("reward-view",), reset_by=_ENV, is_json=True)
    ] = None
    panel: Annotated[str, UrlKey(("training-view", "terms-view"))] = ""
    frequency: Annotated[FrequencyUnit, UrlKey(("training-view",))] = "steps"
    """What the Frequency tab counts."""
    branch: Annotated[str, UrlKey(("branch-view",), reset_by=_ENV)] = ""
    """The fields of a `WhatIfRequest`, as unparsed JSON."""
    critical: Annotated[str, UrlKey(("critical-view",), reset_by=_ENV)] = ""
    """The fields of a `CriticalStepRequest`, as unparsed JSON."""
    find: Annotated[str, UrlKey(("list-view",))] = ""
    page: Annotated[int, UrlKey(("list-view",), reset_by=("env", "find"))] = Field(0, ge=0)
    open: Annotated[str, UrlKey(("list-view",), reset_by=("env", "page"))] = ""
    """The agent whose card is expanded."""
    episodes_page: Annotated[int, UrlKey(("episodes-view",))] = Field(0, ge=0)

    @property
    def query(self) -> SelectionQuery:
        """The step selection."""
        return SelectionQuery(
            self.focus,
            self.only,
            self.lasso,
            self.mark,
            self.hide,
            self.lasso_map,
            self.lasso_within,
            expression=self.where.strip(),
        )

    @property
    def panes(self) -> tuple[Pane, ...]:
        """The one or two panes of the current layer."""
        if self.layer == "split":
            second_pane = Pane(self.map2 or self.map, self.colour2, self.zoom2, self.show2)
            return Pane(self.map, self.colour, self.zoom, self.show), second_pane
        first_pane = Pane(self.map, self.colour, self.zoom)
        if self.layer == "activations":
            return first_pane, Pane(f"activations:{self.encoder}:{self.depth}", self.colour, self.zoom2)
        return (first_pane,)


class RewardTermsState(_UrlState):
    """The state of Explore's tab of reward terms."""

    terms_agent: Annotated[str, UrlKey(("terms-view",), reset_by=_ENV)] = ""
    """The agent whose episodes are listed."""
    terms_page: Annotated[int, UrlKey(("terms-view",), reset_by=("env", "terms_agent"))] = Field(0, ge=0)


class CursorState(_TargetState):
    """The current step and its display options, which only the player and exported figures read."""

    episode: Annotated[str, UrlKey(reset_by=_ENV)] = ""
    t: Annotated[int, UrlKey(reset_by=_ENV)] = Field(0, ge=0)
    picture: Annotated[str, UrlKey()] = ""
    """`observation` to display the observation instead of the rendered frame."""
    explain: Annotated[str, UrlKey(reset_by=_ENV)] = ""
    """The attribution method, or empty for no attribution."""


class ControlsState(_UrlState):
    """The playback, trace and tool settings, which only the browser reads."""

    speed: Annotated[str, UrlKey()] = ""
    stride: Annotated[str, UrlKey()] = ""
    past: Annotated[str, UrlKey()] = ""
    future: Annotated[str, UrlKey()] = ""
    tool: Annotated[str, UrlKey()] = ""
    drag: Annotated[str, UrlKey()] = ""
    fidelity: Annotated[str, UrlKey()] = ""
    """Not empty while the panel of embedding quality is open."""
    pace: Annotated[str, UrlKey(reset_by=("lesson",))] = ""


class CompareState(_EnvironmentState, _ConditionState, _SeedState):
    """The state of the Compare page. `a` to `d` are the ids of the compared agents."""

    a: Annotated[str, UrlKey(_COMPARE_SLICES, reset_by=_ENV, is_explicit=True)] = ""
    b: Annotated[str, UrlKey(_COMPARE_SLICES, reset_by=_ENV, is_explicit=True)] = ""
    c: Annotated[str, UrlKey(_COMPARE_SLICES, reset_by=_ENV)] = ""
    d: Annotated[str, UrlKey(_COMPARE_SLICES, reset_by=_ENV)] = ""
    leader: Annotated[str, UrlKey(("disagreements-view",), reset_by=_ENV, is_explicit=True)] = ""
    challenger: Annotated[str, UrlKey(("disagreements-view",), reset_by=_ENV)] = ""


class DiagnoseState(_EnvironmentState, _AgentPairState, _TabState):
    """The state of the Diagnose page."""

    @field_validator("tab")
    @classmethod
    def _resolve_tab(cls, tab: str) -> str:
        return tab if tab == "stress" else "causes"


class RunsState(_EnvironmentState, _ConditionState, _TabState):
    """The state that the tabs of the Runs page share."""

    @field_validator("tab")
    @classmethod
    def _resolve_tab(cls, tab: str) -> str:
        return tab if tab in ("ranking", "checks") else "curves"


class CurvesState(RunsState, _SeedState):
    """The state of the Curves tab of the Runs page."""

    metric: Annotated[tuple[str, ...], UrlKey(("curves-view",), reset_by=_ENV, is_repeated=True)] = Field(
        (), max_length=MAX_CHART_COUNT
    )
    """The name of each chart's metric, or empty for the default charts."""
    lines: Annotated[Literal["groups", "runs"], _CURVES_KEY] = "groups"
    band: Annotated[Literal["range", "std"], _CURVES_KEY] = "range"
    smoothing: Annotated[float, _CURVES_KEY] = Field(0, ge=0, lt=1)
    steps: Annotated[StepRange, UrlKey(("curves-view",), reset_by=_ENV, is_json=True)] = None
    """The zoomed range of training steps."""
    hidden: Annotated[str, UrlKey(("curves-view",), reset_by=_ENV)] = ""
    """The tokens of the hidden runs, joined by dots."""
    checkpoint: Annotated[str, UrlKey(("checkpoint-view",), reset_by=_ENV)] = ""
    """The id of the selected agent."""
    baseline: Annotated[str, UrlKey(("checkpoint-view",), reset_by=_ENV)] = ""
    """The id of the agent that it is compared with."""

    @property
    def hidden_tokens(self) -> frozenset[str]:
        return frozenset(self.hidden.split("."))


class CurvesDisplayState(_UrlState):
    """The settings of the Curves tab that only the browser reads."""

    log: Annotated[tuple[str, ...], UrlKey(is_repeated=True)] = ()
    """The metrics whose charts have a logarithmic y axis."""
    sort: Annotated[str, UrlKey()] = ""
    """The key of the column that sorts the table of runs, after "-" for descending order."""


class HighlightsState(_EnvironmentState, _ConditionState, _AgentPairState, _TargetState):
    """The state of the Highlights page."""

    measure: Annotated[str, UrlKey(("summary-view",), reset_by=("env", "agent", "other"))] = ""
    preferred: Annotated[str, UrlKey(("gallery-view",), reset_by=_ENV)] = ""
    diverse: Annotated[bool, UrlKey(("summary-view",))] = True
    count: Annotated[int, UrlKey(("summary-view",))] = Field(5, ge=1, le=20)
    length: Annotated[int, UrlKey(("summary-view",))] = Field(21, ge=1, le=161)


class DemonstrationsState(_ConditionState):
    """The state of the Objective tab of the Highlights page."""

    teacher: Annotated[str, _DEMONSTRATIONS_KEY] = ""
    effect: Annotated[Literal["exact", "deterministic", "probabilistic"], _DEMONSTRATIONS_KEY] = (
        "deterministic"
    )
    distance: Annotated[Literal["reward", "euclidean", "strategy"], _DEMONSTRATIONS_KEY] = "euclidean"
    coverage: Annotated[bool, _DEMONSTRATIONS_KEY] = True
    grass: Annotated[float | None, _DEMONSTRATIONS_KEY] = None
    mud: Annotated[float | None, _DEMONSTRATIONS_KEY] = None
    water: Annotated[float | None, _DEMONSTRATIONS_KEY] = None


class OutcomesState(_EnvironmentState, _ConditionState):
    """The state of the Outcomes page."""

    domain: Annotated[str, UrlKey((*_ROLLOUT_SET_SLICES, "search-view"), is_explicit=True)] = ""
    """A domain's name or an environment's key. The default is `env`, if the workspace has agents."""
    set: Annotated[str, UrlKey(_ROLLOUT_SET_SLICES, reset_by=_DOMAIN)] = ""
    against: Annotated[str, UrlKey(("sets-view", "outcome-view"), reset_by=_DOMAIN)] = ""
    against_condition: Annotated[
        str, UrlKey(("sets-view", "outcome-view"), reset_by=("domain", "against"))
    ] = ""
    outcome: Annotated[Outcome | None, UrlKey(("sets-view", "outcome-view"), reset_by=_DOMAIN)] = None
    weights: Annotated[Weights, UrlKey(("forms-view", "outcome-view"), reset_by=_DOMAIN, is_json=True)] = (
        Field(default_factory=dict)
    )
    brush: Annotated[
        tuple[RolloutFilter, ...], UrlKey(("outcome-view",), reset_by=_DOMAIN, is_json=True, is_repeated=True)
    ] = Field((), max_length=MAX_TERMS)
    search: Annotated[
        tuple[str, Weights] | None, UrlKey(("search-view",), reset_by=_DOMAIN, is_json=True)
    ] = None
    """The id of the rollout set that a policy search starts from, and the search's reward weights."""


class RankingState(RunsState):
    """The state of the Ranking tab of the Runs page."""

    score: Annotated[str, UrlKey(("ranking-view",), reset_by=_ENV)] = ""
    """The name of the metric."""
    score_step: Annotated[int | None, UrlKey(("ranking-view",), reset_by=_ENV)] = Field(None, ge=0, lt=2**63)
    better: Annotated[Literal["higher", "lower"], UrlKey(("ranking-view",), reset_by=("score",))] = "higher"
    scope: Annotated[Literal["all", "one"], UrlKey(("ranking-view",))] = "all"
    """Whether the strata are all environments that have the groups, or only `env`."""
    ranked: Annotated[tuple[str, ...], UrlKey(("ranking-view",), reset_by=_ENV, is_repeated=True)] = Field(
        (), max_length=MAX_TERMS
    )
    """The names of the compared groups, or empty for all."""
    first_group: Annotated[str, UrlKey(("ranking-view",), reset_by=_ENV, is_explicit=True)] = ""
    second_group: Annotated[str, UrlKey(("ranking-view",), reset_by=_ENV, is_explicit=True)] = ""
    """With `first_group`, the pair whose behaviour is compared."""


class TreesState(_UrlState):
    """The state of the Trees page."""

    tree: Annotated[str, UrlKey(("tree-view",))] = ""
    play: Annotated[str, UrlKey(("tree-view",), reset_by=("tree",))] = ""
    work: Annotated[
        tuple[TrainingTaskName, dict[str, JsonValue]] | None, UrlKey(("work-view",), is_json=True)
    ] = None
    """The name and options of the task whose progress is displayed."""


class FeedbackState(_UrlState):
    """The state of the Teach page."""

    lesson: Annotated[str, UrlKey(("session-view",))] = ""
    """The id of the feedback session."""


class CorrectionState(_AgentState):
    """The feedback on the steps that the link's `ExploreState` selects."""

    verdict: Annotated[Literal["bad", "good"], UrlKey(("correction-view",))] = "bad"
    instead: Annotated[str, UrlKey(("correction-view",))] = ""
    """The action that the agent should take."""


STATE_MODELS = (
    ExploreState,
    RewardTermsState,
    CursorState,
    ControlsState,
    CompareState,
    DiagnoseState,
    RunsState,
    CurvesState,
    CurvesDisplayState,
    HighlightsState,
    DemonstrationsState,
    OutcomesState,
    RankingState,
    TreesState,
    FeedbackState,
    CorrectionState,
)
URL_KEYS = {
    name: annotation
    for model in STATE_MODELS
    for name, field in model.model_fields.items()
    for annotation in field.metadata
    if isinstance(annotation, UrlKey)
}


def _group_keys(get_groups: Callable[[UrlKey], tuple[str, ...]]) -> dict[str, list[str]]:
    names_by_group: dict[str, list[str]] = {}
    for name, key in URL_KEYS.items():
        for group in get_groups(key):
            names_by_group.setdefault(group, []).append(name)
    return names_by_group


SLICES = _group_keys(lambda key: key.slices)
"""The URL keys that each Dash store receives."""
DEPENDENT_KEYS = _group_keys(lambda key: key.reset_by)
"""The URL keys that a change of each key removes."""
EXPLICIT_KEYS = [name for name, key in URL_KEYS.items() if key.is_explicit]
