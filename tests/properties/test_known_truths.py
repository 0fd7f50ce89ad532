"""A short slice of benchmarks/truth.py, and checks that it measures what it says."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from properties import further_truths, shaped_cases
from properties.known_truths import FAMILIES, generate, levels_of
from properties.scoring import score

SEED = 100


def cases(count, **wanted):
    """Yield the first cases in which each named factor has one of the given levels."""
    for number in itertools.count():
        levels = levels_of(SEED, number)
        if all(levels[name.replace("_", " ")] in values for name, values in wanted.items()):
            yield generate(SEED, number)
            if not (count := count - 1):
                return


def coverage(chosen, engine, **sampling):
    records = [score(case, engine, seed, **sampling) for seed, case in enumerate(chosen)]
    return {
        measure: np.mean([record[measure] for record in records if measure in record])
        for measure in ("mean", "coefficients")
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_responses_average_to_the_true_mean(family):
    plain = {"subjects": ["none"], "censoring": ["none"], "rows": ["2,000 to 20,000"]}
    for case in cases(2, family=[family], **plain):
        y = case.data["y"]
        if case.arguments["formula"][0].startswith("cbind"):
            y = y / case.data["w"]
        errors = y - case.mean(case.data)
        assert abs(errors.sum()) < 4 * np.sqrt(np.sum(errors**2))


def test_a_wrong_truth_and_a_failed_fit_cover_nothing():
    (case,) = cases(1, family=["gaussian"], terms=["linear"], subjects=["none"])
    shift = 100 * case.data["y"].std()
    wrong = replace(
        case,
        mean=lambda rows: case.mean(rows) + shift,
        coefficients={"x": shift / case.data["x"].std()},
    )
    for bad in (wrong, replace(case, data=case.data.assign(y=np.nan))):
        record = score(bad, "reml", 0)
        assert (record["mean"], record["coefficients"], record["band"]) == (0, 0, 0)
        assert ("failure" in record) == (bad is not wrong)


def test_reml_covers_in_small_models():
    found = coverage(cases(40, rows=["30 to 99", "100 to 399"], second_formula=["no"]), "reml")
    assert min(found.values()) >= 0.85, found


def test_nuts_covers_in_small_models():
    quick = {"link": ["default"], "second_formula": ["no"], "rows": ["30 to 99", "100 to 399"]}
    # Short runs leave time for more cases, whose number sets the Monte Carlo error.
    found = coverage(cases(80, subjects=["none"], **quick), "nuts", chains=1, draws=500)
    assert found["mean"] >= 0.9, found


def test_reml_covers_sharp_curves_in_large_data():
    sharp = {"effect": ["wiggly", "very steep"], "terms": ["smooth", "two smooths", "cycle"]}
    found = coverage(cases(12, rows=["2,000 to 20,000"], subjects=["none"], **sharp), "reml")
    assert found["mean"] >= 0.85, found


@pytest.mark.parametrize("numbers", [range(30), shaped_cases.TRUTHS[:12]], ids=["free", "shaped"])
def test_reml_covers_with_the_further_terms(numbers):
    chosen = (further_truths.generate(SEED, number) for number in numbers)
    records = [score(case, "reml", 0) for case in chosen if len(case.data) < 400]
    for measure in ("mean", "band"):
        assert np.mean([record[measure] for record in records]) >= 0.85
