"""Runs `rlvisitor diagnose` on runs with known causes and on healthy ones. See docs/benchmark.md."""

import argparse
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.causes import development
from benchmarks.causes.case import Case
from benchmarks.causes.ground_truth.base import VerificationError
from benchmarks.causes.held_out import cases as held_out
from benchmarks.causes.runner import get_input_key, load_result, run_case, save_result, verify_case
from benchmarks.causes.summary import format_summary
from benchmarks.harness import print_result

CASES_BY_SET = {"development": development.CASES, "held-out": held_out.CASES}


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks causes", description=__doc__)
    parser.add_argument("--zoo", type=Path, metavar="DIRECTORY", help="RL Zoo's runs, as ALGORITHM/RUN")
    parser.add_argument("--set", choices=CASES_BY_SET, dest="set_name")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="names or glob patterns")
    parser.add_argument("--seconds", type=float, help="the time budget of each diagnosis")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--resume", action="store_true", help="reuse the stored results")
    mode.add_argument("--summary", action="store_true", help="print the stored results, and run nothing")
    mode.add_argument("--verify", action="store_true", help="build and verify the runs, and diagnose nothing")
    return parser


def select_cases(options: argparse.Namespace) -> list[tuple[str, Case]]:
    """Return the cases that `options` selects, each with the name of its set."""
    zoo_controls = development.list_zoo_controls(options.zoo) if options.zoo else []
    if not zoo_controls:
        reason = f"{options.zoo} has no ALGORITHM/RUN/ENV/args.yml" if options.zoo else "--zoo was not given"
        print(f"  Skipped RL Zoo's runs: {reason}.")
    cases_by_set = CASES_BY_SET | {"development": (*development.CASES, *zoo_controls)}
    entries = [(set_name, case) for set_name, cases in cases_by_set.items() for case in cases]
    names = [case.name for _, case in entries]
    if duplicates := {name for name in names if names.count(name) > 1}:
        raise SystemExit(f"Case names must be unique. Duplicates: {', '.join(sorted(duplicates))}.")
    for pattern in options.only:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise SystemExit(f"--only {pattern!r} matches no case. Choose from: {', '.join(names)}.")
    return [
        (set_name, case)
        for set_name, case in entries
        if options.set_name in (None, set_name)
        and any(fnmatchcase(case.name, pattern) for pattern in options.only or ["*"])
    ]


def print_verification(case: Case) -> bool:
    """Print the evidence for `case`, and return whether it verified."""
    try:
        run, truth = verify_case(case)
    except VerificationError as error:
        print_result(case.name, f"error: {error}")
        return False
    onset_text = f"; onset at step {' or '.join(map(str, truth.onset_steps))}" if truth.onset_steps else ""
    print_result(case.name, f"{case.summary}\n    {truth.evidence}{onset_text}\n    {run.path}")
    return True


def run_cli(arguments: Sequence[str]) -> int:
    """Return the exit status: 1 if a case did not verify or a command failed."""
    options = create_parser().parse_args(arguments)
    entries = select_cases(options)
    if options.verify:
        return int(False in [print_verification(case) for _, case in entries])
    results = []
    for set_name, case in entries:
        result = load_result(case.name) if options.resume or options.summary else None
        if not options.summary and not (
            result and result.output and result.input_key == get_input_key(case, options.seconds)
        ):
            save_result(result := run_case(case, set_name, options.seconds))
            print_result(case.name, result.verdict)
        if result:
            results.append(result)
        else:
            print_result(case.name, "no stored result")
    print(f"\n{format_summary(results)}")
    return int(any(result.verification_error or result.command_error for result in results))
