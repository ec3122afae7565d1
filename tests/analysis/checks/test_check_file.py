import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvisitor.analysis.checks.check_file import (
    MAX_FILE_BYTES,
    CheckFileError,
    append_block,
    decode_check_file,
    format_check,
    parse_check_file,
)
from rlvisitor.analysis.checks.spec import CheckSpec

# Its strings and comments look like headers and keys. The next line is line 11.
PREFIX = """# [[check]]
[[check]]
name = '''first
[[check]]
# min = 3'''
agents = [
  "a]", # ]
]
query = "t > 1"
max = 0.5
"""
VALID_KEYS = 'name = "b"\nmetric = "success_rate"\nmin = 0.9\n'
TEXTS = st.text(st.characters(codec="utf-8"), min_size=1, max_size=20)


@pytest.mark.parametrize(
    ("table", "line", "message"),
    [
        ('name = "b"\nmin = = 1', 13, "Invalid TOML"),
        ('name = "b\n', 12, "Invalid TOML"),
        ("agents = [\n\n", 12, "Invalid TOML"),
        (VALID_KEYS + "min = 0.8", 15, "Invalid TOML"),
        (VALID_KEYS + "max_dorp = 0.1", 15, "no key 'max_dorp'. Did you mean 'max_drop'?"),
        (VALID_KEYS + 'max = "1"', 15, "`max` is invalid. It must be a valid number, got '1'"),
        (VALID_KEYS + "max = true", 15, "`max` is invalid"),
        (VALID_KEYS + "max = nan", 15, "finite"),
        (VALID_KEYS + "max = 0.5", 14, "`min` must not exceed `max`"),
        (VALID_KEYS + "max = 95", 15, "could never fail"),
        (VALID_KEYS + "max_drop = -0.1", 15, "`max_drop` is invalid"),
        (VALID_KEYS + "episodes = 0", 15, "`episodes` is invalid"),
        (VALID_KEYS + "episodes = 2.5", 15, "`episodes` is invalid"),
        (VALID_KEYS + "agents = []", 15, "`agents` is empty"),
        (VALID_KEYS + "agents = [1]", 15, "`agents` is invalid"),
        (VALID_KEYS + 'query = "t > 1"', 15, "not to success_rate"),
        (VALID_KEYS + 'paths = ["run"]', 15, "belongs above the first"),
        (VALID_KEYS + 'perturbation = "action-dealy"\nstrength = 1', 15, "Did you mean 'action-delay'?"),
        (VALID_KEYS + 'perturbation = "action-delay"', 15, "requires a `strength`"),
        (VALID_KEYS + 'perturbation = "action-delay"\nstrength = 0.5', 16, "must be an integer"),
        (VALID_KEYS + "strength = 1", 15, "requires a `perturbation`"),
        (VALID_KEYS + 'greedy = true\ncondition = "sampled"', 16, "cannot be combined"),
        (VALID_KEYS + "\n[check.env_args]\nday = 2020-01-01", 16, "`env_args` is invalid"),
        (VALID_KEYS + "[[checks]]", 15, "Did you mean 'check'?"),
        (VALID_KEYS + "[[check]]\n" + VALID_KEYS, 16, "The check on line 11 is also named 'b'"),
        (VALID_KEYS + "max = " + "[" * 5000, 15, "nested too deeply"),
        ('name = "b"\nmin = 1\nmetric = "sucess_rate"', 14, "Did you mean 'success_rate'?"),
        ('name = "b"\nmetric = "mean_return"', 12, "needs a threshold"),
        ('name = "b"\nmin = 1', 12, "needs a `metric`"),
        ('name = "b"\nmin = 1\nmetric = "fraction"', 14, "exactly one of"),
        ('name = "b"\nmin = 1\nmetric = "reward_term"', 14, "require each other"),
        ('name = "b"\nmax = 0\nfinding = "stal"', 14, "Did you mean 'stall'?"),
        ('metric = "mean_return"\nmin = 1', 11, "needs a `name`"),
    ],
    ids=lambda value: str(value)[-30:],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_mistake_names_its_line(table, line, message, newline):
    with pytest.raises(CheckFileError) as error:
        parse_check_file(f"{PREFIX}[[check]]\n{table}".replace("\n", newline), "f.toml")
    assert str(error.value).startswith(f"f.toml, line {line}: ")
    assert message in str(error.value)


def test_all_mistakes_are_listed_in_order():
    with pytest.raises(CheckFileError, match=r"line 1: `min` belongs below.*\n.*line 6: There is no key"):
        parse_check_file(f"min = 1\n[[check]]\n{VALID_KEYS}bad = 1", "f")


def test_single_brackets_are_rejected():
    with pytest.raises(CheckFileError, match=r"line 2: .*double brackets"):
        parse_check_file(f"\n[check]\n{VALID_KEYS}", "f")


def test_inline_tables_have_their_own_lines():
    text = 'check = [\n{name = "a", query = "t > 1", max = 1, env_args = {a = 1}},\n{name = "b"},\n]'
    with pytest.raises(CheckFileError, match=r"^f, line 3"):
        parse_check_file(text, "f")


def test_file_settings_are_defaults():
    text = f'episodes = 7\n[[check]]\n{VALID_KEYS}[[check]]\nname = "c"\nquery = "t"\nmax = 1\nepisodes = 2'
    assert [check.episodes for check in parse_check_file(text, "f").checks] == [7, 2]


def test_decoding_drops_a_byte_order_mark_and_rejects_other_data():
    assert decode_check_file(b"\xef\xbb\xbfa", "f") == "a"
    with pytest.raises(CheckFileError, match=r"line 2: .*UTF-8"):
        decode_check_file(b"\n\xff", "f")
    with pytest.raises(CheckFileError, match="limit"):
        decode_check_file(b" " * (MAX_FILE_BYTES + 1), "f")


def test_deletion_takes_only_the_comments_of_that_check():
    first, second = '[[check]]\nmax = 1\nquery = "t"\nname = """a\n# b"""\n', f"[[check]]\n{VALID_KEYS}"
    file = parse_check_file(f"# Title\n\n{first}# About b\n{second}", "f")
    assert file.replace_block("b", "") == f"# Title\n\n{first}"
    assert file.replace_block("a\n# b", "") == f"# Title\n\n# About b\n{second}"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3, unique_by=lambda pair: pair[0]))
def test_any_text_survives_writing_and_deletion(pairs):
    checks = [
        CheckSpec(name=name, query=text, max=1e-7, agents=(text,), env_args={text: [name, True]})
        for name, text in pairs
    ]
    text = ""
    for check in checks:
        text = append_block(text, format_check(check))
    file = parse_check_file(text, "f")
    assert [*file.checks] == checks
    assert [*parse_check_file(file.replace_block(checks[0].name, ""), "f").checks] == checks[1:]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, len(PREFIX)), st.integers(0, 3), st.text("[]{}\"'#\n\r\\=.,a1 ", max_size=4))
def test_mutated_file_is_parsed_or_names_a_line(index, removed_count, insertion):
    text = PREFIX[:index] + insertion + PREFIX[index + removed_count :]
    try:
        assert len(parse_check_file(text, "f").checks) == len(tomllib.loads(text).get("check", ()))
    except CheckFileError as error:
        assert str(error).startswith("f, line ")
