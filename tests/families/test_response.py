"""Reading a response, refusing one, and the default priors."""

import numpy as np
import pytest
from families.cases import CENSORABLE, EVERY_LINK, EXTRAS, case, raw
from numpy.testing import assert_allclose, assert_array_equal

from bgam.errors import BgamError
from bgam.families import get_family
from bgam.families.registry import check_censoring


@pytest.mark.parametrize(
    ("name", "link", "message"),
    [
        ("Gamma", None, "family='gamma'.*link='inverse'"),
        ("nb", None, "negative_binomial"),
        ("betar", None, "family='beta'"),
        ("scat()", None, "student_t"),
        ("tw", None, "tweedie"),
        ("ocat(R=4)", None, "ordinal"),
        ("binomial(link='probit')", None, "link="),
        ("poison", None, "Did you mean 'poisson'"),
        (None, None, "Unknown family"),
        (["gaussian"], None, "Unknown family"),
        ("poisson", "logit", "'log', 'identity', 'sqrt'"),
    ],
)
def test_unknown_names(name, link, message):
    with pytest.raises(BgamError, match=message):
        get_family(name, link)


@pytest.mark.parametrize(
    ("name", "response", "message"),
    [
        ("poisson", raw([1, 2.5, -1]), "2.5, -1 in rows 'r1', 'r2'.*offset"),
        ("zero_inflated_poisson", raw(np.arange(9) + 0.5), "'r4' and 4 more"),
        ("gamma", raw([1, 0, 2]), "row 'r1'.*tweedie"),
        ("lognormal", raw([1, -3, 2]), "positive.*-3"),
        ("tweedie", raw([0, -3, 2]), "row 'r1'"),
        ("tweedie", raw([0, 0]), "every row"),
        ("beta", raw([0, 0.5, 1]), "rows 'r0', 'r2'"),
        ("gaussian", raw([2, 2]), "2 in every row"),
        ("gaussian", raw([0, 1], levels=("a", "b")), "labels"),
        ("gaussian", raw([1, 2], weights=[1, 0]), "weights must be positive; found 0 in row 'r1'"),
        ("gaussian", raw([1, 2], status=[1, -1]), "censored in every row"),
        ("poisson", raw([1, 2], failures=[1, 2]), "binomial"),
        ("binomial", raw([1, 2]), "cbind"),
        ("binomial", raw([0.5, 1]), "weights="),
        ("binomial", raw([0.5, 0.3], weights=[4, 4]), "0.3 in row 'r1'"),
        ("binomial", raw([0.4, 1], weights=[2.5, 1]), "whole number of trials"),
        ("binomial", raw([1, 2], failures=[-1, 2]), "-1 in row 'r0'"),
        ("binomial", raw([0, 2], failures=[0, 2]), "needs a trial"),
        ("binomial", raw([0, 1, 2], levels=("a", "b", "c")), "exactly two"),
        ("binomial", raw([0, 0], levels=("yes",)), "exactly two"),
        ("ordinal", raw([0, 1, 2], levels=("high", "low", "mid")), "ordered=True"),
        ("ordinal", raw([1, 1.5]), "integers"),
        ("ordinal", raw([1, 1]), "has 1"),
        ("ordinal", raw(range(60)), "has 60"),
    ],
)
def test_refusals(name, response, message):
    with pytest.raises(BgamError, match=message):
        get_family(name).prepare(response)


@pytest.mark.parametrize("name", [name for name in EXTRAS if name not in CENSORABLE])
def test_censoring_names_the_families_that_take_it(name):
    with pytest.raises(BgamError, match=r"censored.*'gaussian'.*'lognormal'"):
        check_censoring(get_family(name), raw([0, 1], status=[0, 1]))


def test_a_status_that_censors_nothing_keeps_the_exact_path():
    family, response = get_family("gaussian").prepare(raw([1, 2], status=[0, 0]))
    assert_array_equal(family.normal_response(response), [1, 2])
    family, response = family.prepare(raw([1, 2], status=[-1, 0]))
    assert family.normal_response(response) is None
    assert "1 left-censored" in family.describe(response)


def test_binomial_spellings_agree():
    family = get_family("bernoulli")
    for response in (raw([1, 0, 7], failures=[2, 5, 0]), raw([0.333, 0, 1], weights=[3, 5, 7])):
        rows = family.prepare(response)[1].rows
        assert_array_equal(rows[:3], [[1 / 3, 0, 1], [1, 1, 1], [3, 5, 7]])


def test_the_event_is_named():
    family, response = get_family("binomial").prepare(raw([0, 1], levels=("no", "yes")))
    assert "y = 'yes'" in family.describe(response)


def test_a_bool_response_counts_as_zero_and_one():
    _, response = get_family("poisson").prepare(raw([1, 0], levels=("False", "True")))
    assert_array_equal(response.y, [1, 0])


def test_weights_on_a_binary_response_multiply_its_log_density():
    family, response = get_family("binomial").prepare(raw([0, 1], weights=[0.5, 4]))
    assert_allclose(family.log_density(response.rows, np.zeros(2), {}), np.log(0.5) * np.r_[0.5, 4])


def test_ordinal_categories_keep_their_ratings_or_else_count_from_one():
    family, response = get_family("ordinal").prepare(raw([10, 0, 2]))
    assert_array_equal(response.y, [10, 0, 2])
    assert family.levels == response.levels == ("0", "2", "10")
    family, response = family.prepare(raw([1, 0, 2], levels=("low", "mid", "high"), ordered=True))
    assert_array_equal(response.y, [2, 1, 3])
    assert [parameter.key for parameter in family.parameters(response)] == ["gap[mid]"]


@pytest.mark.parametrize(("name", "link"), EVERY_LINK)
def test_the_start_is_inside_the_model(name, link):
    c = case(name, link)
    parameters = c.family.parameters(c.response)
    start = {parameter.key: parameter.start for parameter in parameters}
    assert start.keys() == c.p.keys() >= set(c.family.predictable)
    assert all(each.lower < each.start < each.upper for each in parameters)
    assert np.isfinite(c.family.log_density(c.rows, c.family.start(c.response), start)).all()
    assert c.family.prior_scale(c.response) > 0


@pytest.mark.parametrize(
    ("name", "link"),
    [pair for pair in EVERY_LINK if pair[0] in ("gaussian", "student_t", "gamma", "tweedie")]
    + [("lognormal", "log")],
)
@pytest.mark.parametrize("factor", [1e-9, 1e12])
def test_a_change_of_units_changes_nothing(name, link, factor):
    y, results = case(name, link).response.y, []
    for unit in (1.0, factor):
        family, response = get_family(name, link).prepare(raw(y * unit))
        eta = family.start(response)
        # Any quantile of the prior must give the same distribution of y / unit.
        p = {each.key: each.quantile(0.3) for each in family.parameters(response)}
        jacobian = np.log(unit) * (y != 0)
        density = family.log_density(response.rows, eta, p) + jacobian
        results.append([density, (eta - eta.mean()) / family.prior_scale(response)])
    assert_allclose(*results, rtol=1e-8, atol=1e-8)
