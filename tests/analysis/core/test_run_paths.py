import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvisitor.analysis.core.run_paths import choose_path_names, find_path_seed, shorten_paths, strip_seed


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["/s/lr3e-3/seed0", "/s/lr3e-4/seed0"], ["lr3e-3/seed0", "lr3e-4/seed0"]),
        (["/s/a/seed0", "/s/b/seed1"], ["a/seed0", "b/seed1"]),
        (["/s/a/seed0/model", "/s/b/seed1/model"], ["a/seed0", "b/seed1"]),
        (["/s/a/logs/ppo/Pong-v4_1", "/s/b/logs/ppo/Pong-v4_1"], ["a", "b"]),
        (["/s/a/x/seed0", "/s/a/y/seed0", "/s/b/x/seed0"], ["a/x/seed0", "a/y/seed0", "b/x/seed0"]),
        (["C:\\s\\a\\seed0", "/home/b/seed0"], ["a/seed0", "b/seed0"]),
        (["/s/seed0", "/s/seed1", "/other/model"], [None, None, None]),
    ],
)
def test_choose_path_names(paths, expected):
    names = choose_path_names(dict.fromkeys(paths, "PPO"))
    assert [names.get(path) for path in paths] == expected


def test_choose_path_names_keeps_names_that_differ_in_algorithm():
    assert choose_path_names({"/zoo/ppo/Pong-v4_1": "PPO", "/zoo/dqn/Pong-v4_1": "DQN"}) == {}


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ("seed=12", ""),
        ("lr3e-4_s2", "lr3e-4"),
        ("ppo_seed3_big", "ppo_big"),
        ("CartPole-v1_2", "CartPole-v1"),
        ("PPO_2", "PPO"),
        ("2026-01-02_10-11-12", ""),
        ("batch_64", "batch_64"),
        ("steps128", "steps128"),
        ("gamma0.999_1", "gamma0.999_1"),
        ("net256_2", "net256_2"),
    ],
)
def test_strip_seed(part, expected):
    assert strip_seed(part) == expected


def test_strip_seed_removes_known_seed_without_label():
    assert strip_seed("CartPole-v1__ppo__7__1700000000", 7) == "CartPole-v1_ppo"
    assert find_path_seed("/s/lr3e-4/run_3/model") == 3


@settings(derandomize=True, max_examples=100)
@given(
    st.sets(
        st.lists(st.sampled_from(["a", "b", "seed0", "1"]), min_size=1, max_size=4).map(tuple), min_size=1
    )
)
def test_shorten_paths_gives_distinct_names_from_own_parts(paths):
    names = shorten_paths(["/" + "/".join(parts) for parts in paths])
    assert len({*names}) == len(paths)
    assert all({*name.split("/")} <= {*parts} for name, parts in zip(names, paths, strict=True))
