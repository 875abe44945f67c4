"""A quick sample of the rebases in tests/support/history.py."""

import itertools

import pytest

from tests.support import history

VERSIONS = ["0.24.0", "0.30.0", "0.35.0"]


@pytest.mark.slow
def test_real_changes_are_carried_past_git_and_never_wrongly():
    kinds = (history.one_place, history.forwards)
    cases = itertools.chain(*(history.cases(kind, VERSIONS, 6) for kind in kinds))
    counts, wrong = history.measure(cases)
    assert wrong == []
    # Calling everything a conflict would pass the line above.
    assert counts["carried"] > counts["git carried"]
