from rlvisitor.analysis.core.formatting import format_percent, make_unique_name


def test_format_percent_never_rounds_to_0_or_100():
    fractions = (0, 0.004, 0.005, 0.006, 0.5, 0.994, 0.995, 1)
    assert [*map(format_percent, fractions)] == [
        "0%",
        "under 1%",
        "under 1%",
        "1%",
        "50%",
        "99%",
        "over 99%",
        "100%",
    ]


def test_make_unique_name_appends_first_unused_number():
    assert [make_unique_name("a", used_names) for used_names in ([], ["a"], ["a", "a (2)", "a (4)"])] == [
        "a",
        "a (2)",
        "a (3)",
    ]
