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


def test_the_prior_answers_for_every_family():
    for number in [*range(12), *MORE]:
        assert finished(numbered(number), "prior")["outcome"] == "fit"


@pytest.mark.parametrize("number", further_cases.NUMBERS[: len(further_cases.REWRITES)])
def test_further_terms_fit_and_converge(number):
    case = further_cases.numbered(number)
    assert finished(case, case.method)["outcome"] == "fit"
    if case.hazard in AWKWARD:
        assert converged(finished(case, "nuts"))


@pytest.mark.parametrize("number", shaped_cases.SWEEP[6:12])
def test_shapes_fit(number):
    case = further_cases.numbered(number)
    assert finished(case, case.method)["outcome"] == "fit"
