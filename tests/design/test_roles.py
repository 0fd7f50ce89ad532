"""Random effects, the roles of a smooth's arguments, group means and responses."""

import numpy as np
import pandas as pd
import pytest
from design.sample_frames import build, frame, labels, matrix
from numpy.testing import assert_allclose, assert_array_equal

from bgam.design.build import build_design
from bgam.errors import BgamError


@pytest.mark.parametrize(
    ("side", "expected"),
    [
        ("(1 | id) + (1 | a)", ["(1|id)", "(1|a)"]),
        ("(x | factor(id))", ["(1+x|id)"]),
        ("(1 | as.numeric(id))", ["(1|id)"]),
        ("(x || id)", ["(1+x||id)"]),
        ("(1 | id) + (x - 1 | id)", ["(1|id)", "(0+x|id)"]),
        ("(1 | a/b/k)", ["(1|a)", "(1|a:b)", "(1|a:b:k)"]),
        ("(1 | id) + s(x) + z + s(a, b, bs='re')", ["z", "(1|id)", "s(x)", "s(a,b)"]),
        ("s(id, by=b, bs='re')", ["s(id):b[u]", "s(id):b[v]"]),
    ],
)
def test_random_effect_labels(side, expected):
    design = build(f"y ~ {side}")
    assert [term.label for term in design.terms[1:]] == expected
    assert len(set(design.coefficient_names)) == design.size


def test_slopes_have_one_sd_each_in_the_users_units():
    data = frame()
    term = build("y ~ (1 + x | id)", data).terms[1]
    assert term.correlated
    assert [p.label for p in term.penalties] == ["(1+x|id)[Intercept]", "(1+x|id)[x]"]
    assert_allclose([p.unit for p in term.penalties], [1, np.mean(data.x**2) ** -0.5])
    assert_array_equal(term.penalties[1].matrix, [[0, 0], [0, 1]])
    assert not build("y ~ (1 + x || id)").terms[1].correlated
    assert build("y ~ (0 + a | id)").terms[1].names == ("a[p]", "a[q]", "a[r]")


@pytest.mark.parametrize(
    ("mgcv", "lme4"),
    [
        ("s(id, bs='re')", "(1 | id)"),
        ("s(id, x, bs='re')", "(0 + x | id)"),
        ("s(id, by=x, bs='re')", "(0 + x | id)"),
        ("s(k, id, bs='re') + s(id, bs='re')", "(0 + k | id) + (1 | id)"),
        ("s(k, a, bs='re') + C(k)", "(0 + k | a) + C(k)"),
        ("s(a, C(k), bs='re')", "(1 | a:k)"),
        ("k + s(id, k, bs='re')", "k + (0 + k | id)"),
        ("s(k, id, bs='re') + s(k, k=3)", "(0 + k | id) + s(k, k=3)"),
        ("s(k, k=3) + s(id, k, bs='sz', k=3)", "s(k, k=3) + s(C(id), k, bs='sz', k=3)"),
    ],
)
def test_both_spellings_of_a_random_effect_agree(mgcv, lme4):
    assert_array_equal(matrix(build(f"y ~ {mgcv}")), matrix(build(f"y ~ {lme4}")))


def test_random_columns_are_indicators_times_the_slope():
    data = frame()
    expected = pd.get_dummies(data.a + data.b).to_numpy() * data[["x"]].to_numpy()
    assert_array_equal(matrix(build("y ~ 0 + (0 + x | a:b)", data)), expected)


def test_terms_on_one_factor_share_their_grouping():
    terms = build("y ~ (1 | a:b) + (0 + x | b:a) + s(z, id, bs='fs') + (0 + x | C(id))").terms
    assert terms[1].grouping is terms[2].grouping
    assert terms[3].grouping is terms[4].grouping


def test_linked_and_fixed_sds():
    terms = build("y ~ s(a, bs='re', id=1) + s(id, bs='re', id=1) + s(b, bs='re', tau=2)").terms
    found = [(term.penalties[0].label, term.penalties[0].fixed) for term in terms[1:]]
    assert found == [("s(a)", None), ("s(a)", None), ("s(b)", 2.0)]


def test_unseen_labels():
    design = build("y ~ a + (1 | id)")
    table = design.encode({"id": [99, 3.0, 77, 99], "a": list("pqsp")}, ["id", "a"])
    assert design.terms[2].grouping.codes(table).tolist() == [-1, 3, -1, -1]
    assert design.terms[2].grouping.distinct(table).tolist() == [2, 0, 1, 2]
    with pytest.raises(BgamError, match="a has no level 's'"):
        design.terms[1].values(table)


def test_colons_in_labels_do_not_merge_groups():
    data = pd.DataFrame({"y": [1.0, 2, 3], "a": ["1:2", "1", "1"], "b": ["3", "2:3", "4"]})
    assert len(set(build("y ~ (1 | a:b)", data).terms[1].grouping.levels)) == 3


@pytest.mark.parametrize(
    ("side", "columns"),
    [
        ("s(x, by=a)", 3),
        ("0 + s(x, by=a)", 3),
        ("0 + b + s(x, by=a)", 4),
        ("a + s(x, by=a) + s(z, by=a)", 3),
        ("s(x, by=a) - a", 1),
        ("-a + s(x, by=a)", 1),
        ("s(x, by=C(k)) - k", 1),
        ("s(x, by=k) + factor(k)", 3),
        ("s(x, by=a) + (1 | a)", 1),
        ("s(x, by=a) + s(a, bs='re')", 1),
        ("s(x, by=a) + (0 + z | a)", 3),
        ("s(x, by=a) + (1 | a:b)", 3),
        ("a * b + s(x, by=interaction(a, b), k=4)", 6),
        ("a + s(x, by=interaction(a, b), k=4)", 6),
        ("s(x, by=I(k))", 1),
        ("s(x, by=z)", 1),
    ],
)
def test_group_means_come_in_once(side, columns):
    design = build(f"y ~ {side}")
    fixed = [term for term in design.terms if term.kind in ("intercept", "parametric")]
    assert sum(term.width for term in fixed) == columns


def test_added_group_means_are_reported():
    assert "'- a'" in build("y ~ s(x, by=a)").notes[0]
    assert not build("y ~ a + s(x, by=a)").notes


@pytest.mark.parametrize("dtype", ["int8", "Int64", "float64"])
def test_an_integer_by_is_ambiguous_however_it_is_stored(dtype):
    data = frame().astype({"k": dtype})
    with pytest.raises(BgamError, match=r"by=C\(k\).*by=I\(k\)"):
        build("y ~ s(x, by=k)", data)
    assert labels("y ~ s(x, by=k) + (1 | k)", data)[1] == "s(x):k[1]"
    assert labels("y ~ s(x, by=id)", data) == ["Intercept", "s(x):id"]


def test_responses():
    data = frame().assign(w=2.0, status=["left", "right"] * 60)

    def read(left):
        design, raw = build_design(f"{left} ~ z", data, weights="w")
        assert_array_equal(design.response_of(data.iloc[5:9]).values, raw.values[5:9])
        return raw

    assert_allclose(read("log(x)").values, np.log(data.x))
    assert_allclose(read("k / 3").weights, 2)
    assert_allclose(read("cbind(k, 5 - k)").failures, 5 - data.k)
    assert_array_equal(read("censored(y, status)").status, [-1, 1] * 60)
    assert_array_equal(read("censored(y, ifelse(y < 0, 'left', 'none'))").status, -1 * (data.y < 0))
    assert read("b").levels == ("u", "v")
    assert_array_equal(read("I(x > 0)").values, 1)
    assert_array_equal(read("ordered(k, levels=c(3, 2, 1))").values, 3 - data.k)
    assert read("ordered(k)").ordered
