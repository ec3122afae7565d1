import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvisitor.analysis.annotation.label_masks import convert_masks_to_categories
from rlvisitor.analysis.core.query.columns import list_query_columns, validate_self_contained
from rlvisitor.analysis.core.query.evaluation import evaluate_query
from rlvisitor.analysis.core.query.names import replace_display_names
from rlvisitor.analysis.core.query.parser import QueryError, parse_query
from rlvisitor.analysis.core.query.syntax import MAX_QUERY_LENGTH
from rlvisitor.analysis.core.query.tokens import format_column_name, format_string
from rlvisitor.analysis.core.steps import StepTable
from tests.support.step_tables import make_step_table

ALL_ROWS = [0, 1, 2, 3, 4]


def build_table():
    """Rows 0 to 2 are an episode of the agent "early", and rows 3 and 4 one of "late", which has no value."""
    first, second = make_step_table(early=[[0, 1, -2]], late=[[5, 0]]).episodes
    first_columns = {
        "obs_pole angle": np.float32([0.1, -0.2, 0.15]),
        "obs_θ": np.uint8([200, 0, 255]),
        "info_count": np.int32([2**31 - 1, 0, 1]),
        "value": np.float32([1, 2.1, np.nan]),
    }
    second_columns = {
        "obs_pole angle": np.float32([0.3, 0]),
        "obs_θ": np.uint8([1, 100]),
        "info_count": np.int32([2, 3]),
    }
    table = StepTable(
        [
            replace(first, stored_columns=first.stored_columns | first_columns),
            replace(second, stored_columns=second.stored_columns | second_columns),
        ]
    )
    masks = {"stuck": np.array([1, 1, 0, 0, 0], bool), "a `b` = &": np.array([0, 1, 1, 0, 0], bool)}
    return table.with_computed_columns({"label": lambda: convert_masks_to_categories(masks, 5)}, {})


TABLE = build_table()


def select_rows(text, **options):
    with warnings.catch_warnings(action="error"):
        mask = evaluate_query(TABLE, parse_query(text), **options)
    assert mask.dtype == bool and mask.shape == (5,)
    return np.flatnonzero(mask).tolist()


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        ("abs(`obs_pole angle`) > 0.15 and not (t < 1 or action == 0)", [1]),
        ("  reward > 0\n or t == 2 ", [1, 2, 3]),
        ("reward > 0 & t == 0 | t == 2", [2, 3]),
        ("~(reward > 0) & ~terminated", [0]),
        ("0 <= reward < 5", [0, 1, 4]),
        ("-t ** 2 == -4", [2]),
        ("t % 2 == 0 and 7 // 2 == 3", [0, 2, 3]),
        ("reward in [-2, 5]", [2, 3]),
        ("reward not in (0,)", [1, 2, 3]),
        ("t in []", []),
        ("min(reward, t, 1) == 1", [1]),
        ("True", ALL_ROWS),
        ("terminated == True and not truncated", [2, 4]),
        ("terminated + terminated == 2", [2, 4]),
        ("action == 'RIGHT'", [1, 4]),
        ("action == 1", [1, 4]),
        ('"LEFT" != action', [1, 4]),
        ("action in ['RIGHT', 0]", ALL_ROWS),
        ("agent == 'late'", [3, 4]),
        ("episode == 'early, seed 0'", [0, 1, 2]),
        ("checkpoint >= 1e3", [3, 4]),
        ("checkpoint == '1k steps'", [3, 4]),
        ("env == 'World-v0' and run == 'run' and condition == 'deterministic'", ALL_ROWS),
        ("outcome == 'success'", []),
        ("outcome_source == 'info'", []),
        ("label == 'stuck'", [0, 1]),
        ("label == 'stuck' and label == 'a `b` = &'", [1]),
        ("label != 'stuck'", [2, 3, 4]),
        ("label == ''", [3, 4]),
        # Literals are rounded to the precision of a float32 column.
        ("`obs_pole angle` == 0.1", [0]),
        ("`obs_pole angle` in [0.1, 0.3]", [0, 3]),
        ("`obs_pole angle` > 0.3 / 2", [3]),
        ("value == 2.1", [1]),
        ("`obs_pole angle` < 1e300", ALL_ROWS),
        # Integers do not wrap around.
        ("obs_θ + obs_θ > 300", [0, 2]),
        ("-obs_θ < -150 and obs_θ > -1", [0, 2]),
        ("info_count * info_count > 4e18", [0]),
        ("9 ** 9 ** 9 ** 9 == inf", ALL_ROWS),
        ("2 ** -t == 0.5", [1, 4]),
        ("isinf(1 / t) and isnan(log(-1)) and isnan((-1) ** 0.5)", [0, 3]),
        # NaN satisfies only !=.
        ("value > 1", [1]),
        ("value <= 1", [0]),
        ("value != 1", [1, 2, 3, 4]),
        ("not value > 1", [0, 2, 3, 4]),
        ("isnan(value)", [2, 3, 4]),
    ],
)
def test_query_selects_expected_rows(text, expected_rows):
    assert select_rows(text) == expected_rows


@pytest.mark.parametrize(
    ("text", "position", "message"),
    [
        ("", 0, "empty"),
        ("t = 1", 2, "Write == instead of ="),
        ("t > 1 && t < 3", 6, "Write and instead"),
        ("value == None", 9, "isnan"),
        ("obs_θ > 1 and rewrd > 0", 14, "Did you mean reward"),
        ("obs_pole_angle > 0", 0, "`obs_pole angle`.*backticks"),
        ("angle > 0", 0, "Did you mean `obs_pole angle`"),
        ("obs_pole angle > 0", 9, "backticks: `obs_pole angle`"),
        ("action == RIGHT", 10, 'quotes: "RIGHT"'),
        ("action == 'right'", 10, 'Did you mean "RIGHT"'),
        ("outcome in ['success', 'crash']", 23, 'values are "success", "failure"'),
        ("x > 0", 0, "map"),
        ("`obs_pole angle > 0", 0, "never closed"),
        ("agent == 'late", 9, "never closed"),
        ("(t > 1", 0, "never closed"),
        ("t > 1)", 5, "no matching"),
        ("t >", 2, "Expected a value"),
        ("`obs_pole angle` > * 2", 19, "Invalid syntax"),
        ("t < 10k", 4, "not a decimal number"),
        ("reward + 1", 0, "Expected a boolean"),
        ("t > 0 and reward", 10, "as in: reward > 0"),
        ("agent > 1", 0, "is text"),
        ("agent < 'late'", 8, "no order"),
        ("reward == 'a'", 10, "only be compared"),
        ("'a' * 1000 == t", 0, "only be compared"),
        ("t in [t]", 6, "only numbers"),
        ("'stuck' in label", 0, "needs a list"),
        ("t == [1]", 5, "only after 'in'"),
        ("max(reward) > 0", 0, "2 or more arguments, got 1"),
        ("abs(t, t) > 0", 0, "1 argument, got 2"),
        ("sqr(t) > 0", 0, "Did you mean sqrt"),
        ("open('data.txt')", 0, "no function 'open'"),
        ("__import__('os')", 0, "no function"),
        ("t.__class__", 1, "no attributes"),
        ("t[0] > 0", 0, "no subscripts"),
        ("(lambda: 1)()", 1, "not supported"),
        ("[t for t in t]", 3, "not supported"),
        ("@t > 0", 0, "not supported"),
        ("t > 0\0", 5, "not supported"),
    ],
)
def test_error_names_cause_and_position(text, position, message):
    with pytest.raises(QueryError, match=message) as error:
        select_rows(text)
    assert error.value.position == position
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-" * 100_000 + "t > 0", "too long"),
        ("(" * 100_000, "too long"),
        ("-" * (MAX_QUERY_LENGTH - 5) + "t > 0", "nested"),
        ("(" * 900 + "t > 0" + ")" * 900, "nested"),
        ("t" + "**t" * 600, "nested"),
        ("t" + "+t" * 900, "nested"),
        ("not " * 400 + "True", "nested"),
    ],
    ids=range(7),
)
def test_oversized_expression_is_rejected(text, message):
    with pytest.raises(QueryError, match=message):
        parse_query(text)


def test_nested_chains_evaluate_each_operand_once():
    assert select_rows("0<(" * 50 + "t" + ")<2" * 50) == [1, 4]


def test_positions_are_columns_x_and_y():
    assert select_rows("x > 2 and y < 9", positions=np.arange(10.0).reshape(5, 2)) == [2, 3]
    assert list_query_columns(TABLE, True).keys() - list_query_columns(TABLE).keys() == {"x", "y"}


def test_unknown_names_can_be_treated_as_missing_values():
    text = "entropy > 0 or text_phase == 'a' or agent in ['deleted', 'late']"
    assert select_rows(text, allow_unknown_names=True) == [3, 4]


def test_display_names_are_replaced_by_keys():
    query = parse_query("episode in ['early, seed 0', 'late_s0'] and '1k steps' != checkpoint")
    expected_text = """episode in ["early_s0", 'late_s0'] and "1000" != checkpoint"""
    assert replace_display_names(TABLE, query).text == expected_text
    assert query.columns == {"episode", "checkpoint"}


def test_stored_query_cannot_depend_on_map():
    with pytest.raises(QueryError, match=r"character 11: A saved query .* 'st-dbscan'.* the map"):
        validate_self_contained(parse_query("t > 0 and `st-dbscan` == '1'"), "A saved query")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(max_size=8), st.text(max_size=8))
def test_formatted_names_and_strings_parse_back(key, value):
    name, string = parse_query(f"{format_column_name(key)} == {format_string(value)}").root.operands
    assert (name.key, string.value) == (key, value)


FRAGMENTS = [
    *"()[]{},.`'\"-~*/%<>=&|",
    "**",
    "==",
    "in",
    "not",
    "and",
    "t",
    "agent",
    "abs",
    "max",
    "1",
    "'late'",
]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=9).map(" ".join))
def test_any_text_gives_mask_or_query_error(text):
    try:
        select_rows(text)
    except QueryError as error:
        assert 0 <= error.position <= len(text)
