import math

import pytest

from edgekit import InputError
from edgekit.diagnose.rates import clean_runs_needed, rate_interval


def test_the_ends_have_a_closed_form():
    assert rate_interval(0, 100) == pytest.approx((0, 1 - 0.025**0.01))
    assert rate_interval(100, 100) == pytest.approx((0.025**0.01, 1))


@pytest.mark.parametrize(("bad", "runs", "confidence"), [(1, 3, 0.95), (12, 1000, 0.99)])
def test_each_bound_leaves_its_tail(bad, runs, confidence):
    def chance(counts, rate):
        return sum(math.comb(runs, n) * rate**n * (1 - rate) ** (runs - n) for n in counts)

    low, high = rate_interval(bad, runs, confidence)
    tails = 1 - chance(range(bad), low), chance(range(bad + 1), high)
    assert tails == pytest.approx([(1 - confidence) / 2] * 2)


def test_clean_runs():
    assert clean_runs_needed(0.001) == 2995
    assert 0.999**2995 <= 0.05 < 0.999**2994


def test_nonsense_is_refused():
    with pytest.raises(InputError):
        rate_interval(5, 3)
    with pytest.raises(InputError):
        clean_runs_needed(0)
