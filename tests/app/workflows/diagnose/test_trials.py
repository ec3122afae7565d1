"""Trials, example episodes, and the division of the workers' time."""

import threading
from itertools import count

import numpy as np
import pytest

from rlvisitor.app.runtime.watchdog import WorkerStalledError
from rlvisitor.app.workflows.diagnose import scheduler as scheduler_module
from rlvisitor.app.workflows.diagnose import trial_playing
from rlvisitor.app.workflows.diagnose.scheduler import DiagnosisStoppedError, TaskScheduler, TimeShare
from tests.support.experiments import run_in_context
from tests.support.perturbation_wrappers import RAISE
from tests.support.stored_agents import add_stump


@pytest.fixture
def run_with_stump(workspace):
    agent_id = add_stump(workspace)
    return lambda function, **options: run_in_context(workspace.store, agent_id, function, **options)[0]


@pytest.mark.parametrize("settings", [{}, {"step_cap": 7}, {"env_args": {"sutton_barto_reward": True}}])
def test_played_trial_equals_the_summary_of_the_stored_episode(run_with_stump, settings):
    def play_and_store(context):
        variant = context.baseline.with_settings(**settings).with_perturbation("observation-noise", 0.05)
        [trial] = context.play_variant(variant, [11]).trials
        return trial, context.store.open_episode(context.store_example(variant, 11).id)

    trial, episode = run_with_stump(play_and_store)
    excluded_fields = {"id", "perturbation", "no_frames_reason", "has_deferred_frames"}
    assert trial.info.model_dump(exclude=excluded_fields) == episode.info.model_dump(exclude=excluded_fields)
    [states] = episode.read_states(np.arange(len(episode) + 1)).values()
    np.testing.assert_array_equal(trial.early_states, states[:21])
    np.testing.assert_array_equal(trial.final_state, states[-1])


def test_stored_and_played_trials_are_not_played_again(run_with_stump):
    def play_twice(context):
        context.play_variant(context.baseline, range(8))
        return context.play_variant(context.baseline, range(10)), context.pool.played_count

    sample, played_count = run_with_stump(play_twice)
    assert (sample.seeds, played_count) == ([*range(10)], 5)
    assert [trial.is_stored for trial in sample.trials] == [True] * 5 + [False] * 5


def test_example_changes_no_statistic_and_is_not_reused_by_record(run_with_stump, workspace):
    example = run_with_stump(lambda context: context.store_example(context.baseline, 7))
    [agent] = workspace.agents()
    assert [(group.name, len(group.episodes)) for group in agent.conditions] == [
        ("deterministic", 5),
        ("deterministic, example", 1),
    ]
    [agent] = workspace.record(agent.id, episodes=8, workers=1)
    assert [info.seed for info in agent.default_group.episodes] == [*range(8)]
    assert agent.default_group.episodes[7].total_reward == example.total_reward


def test_trials_are_judged_by_the_success_definition(run_with_stump, workspace):
    run_with_stump(lambda context: None)
    workspace.success("t >= 40")
    sample = run_with_stump(lambda context: context.play_variant(context.baseline, range(20)))
    assert sample.successes.tolist() == (sample.lengths > 40).tolist()
    assert 0 < sample.successes[5:].mean() < 1


def test_simulator_error_belongs_to_its_variant_alone(run_with_stump):
    def play_variants(context):
        faulty_variant = context.baseline.with_perturbation(
            "tests.support.perturbation_wrappers.Faulty", RAISE
        )
        return context.play_variants([faulty_variant, context.baseline], range(9))

    faulty_sample, sample = run_with_stump(play_variants)
    assert (len(faulty_sample), len(sample), sample.error) == (0, 9, None)
    assert "the solver diverged" in faulty_sample.error


def test_error_on_one_seed_leaves_other_seeds_playable(run_with_stump):
    def play_seed_ranges(context):
        variant = context.baseline.with_perturbation("tests.support.perturbation_wrappers.FailOnSeed", 6)
        return [context.play_variant(variant, seeds) for seeds in (range(9), range(10, 19))]

    samples = run_with_stump(play_seed_ranges)
    assert [(len(sample), bool(sample.error)) for sample in samples] == [(6, True), (9, False)]


def test_error_in_close_is_the_result_of_its_variant(run_with_stump):
    def play_variant(context):
        variant = context.baseline.with_perturbation("tests.support.perturbation_wrappers.FailOnClose", 1)
        return context.play_variant(variant, range(3))

    assert "the connection is lost" in run_with_stump(play_variant).error


def test_error_of_task_iterator_is_raised_and_slot_keeps_serving():
    scheduler, served_slots = TaskScheduler(["slot"]), []
    with pytest.raises(KeyError):
        scheduler.run_tasks(TimeShare(1), ({}[key] for key in ["deleted"]))
    scheduler.run_tasks(TimeShare(1), iter([served_slots.append]))
    scheduler.stop()
    assert served_slots == ["slot"]


def test_after_the_deadline_only_stored_episodes_are_returned(run_with_stump):
    sample = run_with_stump(lambda context: context.play_variant(context.baseline, range(9)), seconds=0)
    assert (len(sample), sample.is_complete, sample.error) == (5, False, None)


def test_slot_time_is_divided_by_weight_and_stop_ends_every_request(monkeypatch):
    # Every task takes one second.
    monkeypatch.setattr(scheduler_module, "time", type("Clock", (), {"monotonic": count().__next__}))
    scheduler, weights, served_weights, errors = TaskScheduler([None]), (1, 3), [], []
    are_all_waiting = threading.Event()

    def iter_tasks(weight):
        while True:
            yield lambda _slot: serve(weight)

    def serve(weight):
        if len(scheduler._requests) == len(weights):
            are_all_waiting.set()
        if not are_all_waiting.is_set():
            shares[weight].used_seconds = -1
        else:
            served_weights.append(weight)
        if len(served_weights) == 400:
            scheduler.stop()

    def run_tasks(weight):
        with pytest.raises(DiagnosisStoppedError) as error:
            scheduler.run_tasks(shares[weight], iter_tasks(weight))
        errors.append(error)

    shares = {weight: TimeShare(weight) for weight in weights}
    threads = [threading.Thread(target=run_tasks, args=(weight,)) for weight in weights]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (served_weights.count(3), len(errors)) == (pytest.approx(300, abs=2), 2)


@pytest.mark.parametrize(("seconds_left", "expected_timeout", "is_hang"), [(60, 15, True), (1, 4, False)])
def test_stall_near_the_deadline_ends_with_the_budget(monkeypatch, seconds_left, expected_timeout, is_hang):
    def stall(_worker, timeout_seconds, *_arguments):
        assert timeout_seconds == expected_timeout
        raise WorkerStalledError

    monkeypatch.setattr(trial_playing, "call_with_watchdog", stall)
    task = trial_playing.TrialTask(None, [0], None, seconds_left)
    assert bool(trial_playing.play_isolated(None, None, task, False, 15).error) == is_hang
