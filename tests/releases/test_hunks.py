"""A quick sample of the hunt in tests/support/hunt.py."""

import random

import pytest

from tests.support.hunt import hunt, real_hunks


@pytest.mark.slow
def test_no_real_hunk_is_present_unfixed_or_applied_otherwise_than_by_git():
    cases = random.Random(1).sample(list(real_hunks("0.30.0", "0.35.0")), 120)
    counts, wrong = hunt(cases)
    assert wrong == []
    # Calling everything drifted would pass the line above.
    assert counts["as it was", "git"]["needed"] == 120
    assert counts["moved", "git"]["needed"] > 110 and counts["fixed", "git"]["present"] > 110
    assert counts["moved and fixed", "git"]["present"] > 90
