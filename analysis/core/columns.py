"""The labels and help texts of step table columns, for menus and legends."""

from dataclasses import dataclass

from rlvisitor.analysis.core.attachment import POLICY_ACTION, POLICY_MISMATCH, RECORDED_PREFIX
from rlvisitor.analysis.core.episode import ENTROPY, INFO_PREFIX, LIFE_LOST, VALUE

OBSERVATION_PREFIX = "obs_"
ACTION_PREFIX = "action_"
TEXT_PREFIX = "text_"
COMPONENT_PREFIX = INFO_PREFIX + "reward_"
# Observations and actions with more features get no columns, which keeps the menus short.
MAX_FEATURE_COLUMNS = 32
IMPORTANCE = "importance"
DISTORTION = "distortion"
CONDITION = "condition"
OUTCOME = "outcome"
OUTCOME_SOURCE = "outcome_source"
REWARD_REMAINDER = "reward_remainder"
FINDING = "finding"
DISAGREEMENT = "disagreement"
FIRST_AGREEMENT = "settled"


@dataclass(frozen=True)
class Column:
    """The metadata of a step table column."""

    key: str
    label: str
    help: str = ""
    is_categorical: bool = False


_CATEGORICAL_COLUMNS = (
    ("agent", "Agent", "Checkpoints of one run are shades, light to dark in training order."),
    ("run", "Training run", "All checkpoints of a run share a colour."),
    ("checkpoint", "Checkpoint", "The agent's training step, across runs."),
    ("episode", "Episode", "Each episode has its own colour."),
    (CONDITION, "Condition", "How the episode was played: action selection, step cap and arguments."),
    (OUTCOME, "Outcome", "Whether the episode ended in success, failure or a timeout."),
    ("action", "Action", "The action taken in the state."),
    ("label", "Label", "Your labels, and automatic ones."),
    (FINDING, "Finding", "The steps that each kind of finding refers to."),
    (FIRST_AGREEMENT, "First agreement", "The first checkpoint from which all agree with their run's last."),
    ("st-dbscan", "Clusters: ST-DBSCAN", "States that are close in space and time. Select one to label it."),
    ("hdbscan", "Clusters: HDBSCAN", "Dense regions of states. Select one to label it."),
)
_NUMERIC_COLUMNS = (
    ("reward", "Step reward", "The environment's raw reward for the step."),
    ("cumulative_reward", "Cumulative reward", "The sum of rewards up to and including this step."),
    ("future_reward", "Return-to-go", "The undiscounted sum of rewards from this step on."),
    (REWARD_REMAINDER, "Reward remainder", "The part of the reward that the terms in info do not explain."),
    (VALUE, "Value", "The critic's value estimate. For Q-learning, the maximum Q-value."),
    ("true_return", "Monte Carlo return", "The discounted return, in the critic's training reward units."),
    ("value_error", "Value error", "Value minus Monte Carlo return. Positive is overestimation."),
    (ENTROPY, "Entropy", "The entropy of the action distribution, in nats."),
    ("q_gap", "Q-value gap", "The highest Q-value minus the second highest."),
    (IMPORTANCE, "Importance", "By the best measure that each agent supports. Highlights names it."),
    (DISAGREEMENT, "Disagreement", "The distance between two agents' policies in the state, from 0 to 1."),
    (POLICY_ACTION, "Policy's action", "The index of the attached network's deterministic action."),
    (POLICY_MISMATCH, "Action mismatch", "From the attached network's action to the recorded one, 0 to 1."),
    ("t", "Step", "The step index within the episode."),
    ("steps_to_end", "Steps to the end", "The number of steps in the episode after this one."),
    (LIFE_LOST, "Life lost", "1 on a step that lost a life."),
    (DISTORTION, "Map distortion", "The local fraction of nearest neighbours that the map loses."),
)
BUILTIN_COLUMNS = (
    *(Column(*fields, is_categorical=True) for fields in _CATEGORICAL_COLUMNS),
    *(Column(*fields) for fields in _NUMERIC_COLUMNS),
)
"""In menu order."""


def describe_column(key: str) -> Column:
    """Return the built-in metadata for `key`, or derive it from the key's prefix."""
    for column in BUILTIN_COLUMNS:
        if column.key == key:
            return column
    if key.startswith(TEXT_PREFIX):
        label = key.removeprefix(TEXT_PREFIX)
        return Column(key, label, "A text column of the imported file.", is_categorical=True)
    for prefix, title, help_text in (
        (INFO_PREFIX, "Info", "From the environment's info dict, or an imported column."),
        (RECORDED_PREFIX, "Recorded", "From the imported data, which is not the attached network's."),
        (OBSERVATION_PREFIX, "Observation", "A feature of the observation, before normalisation."),
        (ACTION_PREFIX, "Action", "One dimension of the action taken."),
        (f"{POLICY_ACTION}_", "Policy's action", "One dimension of the attached network's action."),
    ):
        if key.startswith(prefix):
            return Column(key, f"{title}: {key.removeprefix(prefix)}", help_text)
    return Column(key, key)
