"""A short slice of benchmarks/sweep.py."""

import pytest
from properties import further_cases, shaped_cases
from properties.generated import AWKWARD, FIRST_SERIES, LATER, numbered
from properties.trial import converged, trial, unwarned

MORE = range(FIRST_SERIES, FIRST_SERIES + len(LATER))


def finished(case, method):
    record = trial(case, method)
    assert record["outcome"] != "failed", f"{case}\n{record['message']}"
    return record


def test_empirical_bayes_ends_in_a_finite_fit_or_a_refusal():
    records = [finished(case, case.method) for case in map(numbered, [*range(0, 500, 14), *MORE])]
    assert sum(record["outcome"] == "fit" for record in records) > 0.85 * len(records)


@pytest.mark.parametrize("number", range(8))
def test_nuts_converges_or_warns(number):
    case = numbered(number)
    record = finished(case, "nuts")
    assert converged(record) if case.hazard in AWKWARD else not unwarned(record)


# The later families that are quick to sample.
@pytest.mark.parametrize("place", [0, 2, 3, 4, 5, 7])
def test_nuts_converges_for_the_later_families(place):
    assert converged(finished(numbered(MORE[place]), "nuts"))


def test_the_prior_answers_for_every_family():
    for number in [*range(12), *MORE]:
        assert finished(numbered(number), "prior")["outcome"] == "fit"


@pytest.mark.parametrize("number", further_cases.NUMBERS[: len(further_cases.REWRITES)])
def test_further_terms_fit_and_converge(number):
    case = further_cases.numbered(number)
    assert finished(case, case.method)["outcome"] == "fit"
    if case.hazard in AWKWARD:
        assert converged(finished(case, "nuts"))


# One well-specified case of each kind, with a family that is quick to sample.
@pytest.mark.parametrize("place", [12, 7, 20, 3, 22, 5])
def test_shapes_fit_and_converge(place):
    case = further_cases.numbered(shaped_cases.SWEEP[place])
    assert finished(case, case.method)["outcome"] == "fit"
    assert converged(finished(case, "nuts"))
