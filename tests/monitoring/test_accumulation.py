import numpy as np
import pytest

from rootshift.monitoring.accumulation import Rise, UsualRate, find_excess

LIMIT = 0.1


def alarms(rates, size, usual=0.15, seed=0):
    """For each batch, whose items each fail at its rate."""
    seen, history = np.random.default_rng(seed).binomial(size, rates) / size, []
    for rate in seen:
        history = [{"loss": Rise(rate - usual, size)}, *history[:60]]
        yield bool(find_excess("loss", history, UsualRate(usual, 1000), LIMIT))


@pytest.mark.parametrize("size", [1, 5, 20, 100])
@pytest.mark.parametrize("usual", [0, 0.03, 0.3])
def test_false_alarms_are_rare_and_do_not_grow_with_time(size, usual):
    # Single images raise their false alarms in long runs, so a rate takes more of them.
    count = 32_000 if size == 1 else 8000
    raised = np.reshape([*alarms([usual] * count, size, usual)], (2, -1))
    assert raised.mean(axis=1).max() < 0.005


def test_small_batches_add_up():
    first = [[*alarms([0.35] * 30, 20, seed=seed)].index(True) for seed in range(50)]
    assert np.median(first) <= 3
    assert np.mean(np.array(first) == 0) < 0.4


def test_a_slow_drift_is_caught_soon_after_the_limit():
    drift = 0.15 + np.arange(40) / 100
    first = [[*alarms(drift, 100, seed=seed)].index(True) for seed in range(50)]
    assert 9 <= np.median(first) <= 14


def test_a_disaster_does_not_condemn_the_next_batch():
    after = [[*alarms([1, 0.15], 100, seed=seed)] for seed in range(200)]
    assert all(disaster for disaster, _ in after)
    assert sum(next_one for _, next_one in after) <= 6
