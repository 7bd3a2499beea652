"""A seed, or a saved state, gives the batches that the release gives."""

import grid
import pytest
from builds import TODAY
from corpus import CLIPS
from replay import assert_same_records, describe_clips, run_gathers, run_jobs, save_states


@pytest.fixture
def compare(call, release):
    def run_on_both(cases, function, *arguments):
        released = call(release, function, *arguments)
        assert_same_records(cases, call(TODAY, function, *arguments), released)

    return run_on_both


@pytest.mark.parametrize("order", grid.ORDERS)
def test_a_seed_gives_the_same_arrays(compare, order):
    jobs = grid.jobs([order], "numpy", 100)
    compare(jobs, run_jobs, jobs)


def test_a_seed_gives_the_same_tensors(compare):
    jobs = grid.jobs(grid.ORDERS, "torch", 80)
    compare(jobs, run_jobs, jobs)


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_gather_gives_the_same_windows(compare, framework):
    cases = grid.gathers(framework, 500)
    compare(cases, run_gathers, cases)


def test_clips_have_the_same_paths_lengths_and_arrays(compare):
    compare(list(CLIPS), describe_clips)


@pytest.mark.parametrize("order", grid.ORDERS)
def test_a_state_resumes_to_the_same_batches(call, release, order):
    """Whether the release saved it or today's package did."""
    chains = grid.interrupted_jobs(order, 60)
    resumed = [chain[-1] for chain in chains]
    states = call(release, save_states, chains)
    expected = call(release, run_jobs, resumed, states)
    for saved in states, call(TODAY, save_states, chains):
        cases = list(zip(chains, saved, strict=True))
        assert_same_records(cases, call(TODAY, run_jobs, resumed, saved), expected)
