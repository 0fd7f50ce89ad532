"""What every basis shares: by, id, overlap, defaults, units and refusals. Data are simulated."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from bgam.bases import Basis
from bgam.design.build import build_design
from bgam.errors import BgamError, BgamWarning

rng = np.random.default_rng(0)
N = 300
DATA = pd.DataFrame(
    {
        **{name: rng.random(N) for name in "xzwy"},
        "g": rng.choice(list("abc"), N),
        "month": rng.integers(1, 13, N),
        "day": rng.choice([0, 2, 5, 7, 10], N),
        "flag": rng.integers(0, 2, N),
    }
)
DATA["o"] = pd.Categorical(DATA["g"], ordered=True)
CHAIN = {"a": ["b"], "b": ["a", "c"], "c": ["b", "d"], "d": ["c"]}


def build(right, data=DATA, **arguments):
    return build_design(f"y ~ {right}", data, **arguments)[0]


def smooths(design):
    return [term for term in design.terms if hasattr(term, "basis")]


def matrices(design):
    """The model matrix, and the total penalty at tau = 1."""
    penalty = np.zeros((design.size, design.size))
    for term, own in zip(design.terms, design.slices, strict=True):
        penalty[own, own] = sum(each.matrix for each in term.penalties)
    return np.hstack(design.training), penalty


def fitted(design):
    x, penalty = matrices(design)
    return x @ np.linalg.solve(x.T @ x + penalty, x.T @ DATA["y"].to_numpy())


@pytest.mark.parametrize("scale", [1e-12, 1e18])
@pytest.mark.parametrize(
    "right",
    [
        *(f's(x, bs="{name}")' for name in ["tp", "ts", "cr", "cs", "ps", "bs", "gp", "ad", "tr"]),
        *(f's(x, bs="{name}", period=PERIOD)' for name in ["cc", "cp", "fourier"]),
        's(x, bs="bs", m=c(3,2,1))',
        "s(x, m=c(2,0))",
        "s(z, by=x)",
        "x + s(x)",
        'te(x, z, bs="tp")',
        "s(x) + ti(x, z)",
        's(x) + s(g, x, bs="sz")',
    ],
)
def test_fit_does_not_depend_on_units(right, scale):
    plain = build(right.replace("PERIOD", "1.0"), select=True)
    data = DATA.assign(x=DATA["x"] * scale)
    scaled = build(right.replace("PERIOD", repr(scale)), data, select=True)
    assert fitted(scaled) == pytest.approx(fitted(plain), abs=1e-8)


def test_factor_by_splits_one_centred_smooth():
    plain, design = build("s(x)"), build("s(x, by=g)")
    assert [term.label for term in smooths(design)] == [f"s(x):g[{level}]" for level in "abc"]
    assert plain.training[1].mean(axis=0) == pytest.approx(0, abs=1e-12)
    for term, values, level in zip(smooths(design), design.training[2:], "abc", strict=True):
        assert np.array_equal(values, plain.training[1] * (DATA[["g"]] == level).to_numpy())
        assert term.values(design.table) == pytest.approx(values, abs=1e-10)
        assert term.penalties[0].label == term.label


def test_ordered_by_gives_differences_only_beside_the_plain_smooth():
    assert [term.level for term in smooths(build("s(x, by=o)"))] == [0, 1, 2]
    assert [term.level for term in smooths(build("s(x) + s(x, by=o)"))] == [None, 1, 2]


def test_id_shares_one_basis_and_one_tau():
    levels = smooths(build("s(x, by=g, id=1)"))
    assert {term.penalties[0].label for term in levels} == {"s(x):g"}
    one, other = smooths(build('s(x, k=6, id="a") + s(z, id="a")'))
    assert other.width == 5 and other.penalties[0].label == "s(x)"
    assert np.array_equal(one.penalties[0].matrix, other.penalties[0].matrix)


def test_fx_tau_and_select():
    (free,) = smooths(build("s(x, fx=TRUE)", select=True))
    assert (free.penalties, free.null_dimension) == ((), 9)
    (fixed,) = smooths(build("te(x, z, tau=c(0.5, NA))"))
    assert [(p.label, p.fixed) for p in fixed.penalties] == [
        ("te(x,z)[x]", 0.5),
        ("te(x,z)[z]", None),
    ]
    (selected,) = smooths(build("s(x)", select=True))
    assert [(p.label, p.rank) for p in selected.penalties] == [("s(x)", 8), ("s(x)[null]", 1)]
    assert selected.penalties[1].matrix == pytest.approx(np.diag([0] * 8 + [1]), abs=1e-9)


@pytest.mark.parametrize("rows", [N, 6000])
@pytest.mark.parametrize(
    ("right", "loser", "lost"),
    [
        ("x + s(x)", "s(x)", 1),
        ("poly(x, 2) + s(x, m=3)", "s(x)", 2),
        ("s(x) + s(x, by=g)", "s(x):g[c]", 1),
        ("te(x, z) + s(x) + s(z)", "te(x,z)", 2),
        ("s(x) + s(x, z)", "s(x,z)", 1),
        ("z + s(x, by=z)", "s(x):z", 1),
        ('s(x) + s(x, bs="cr")', "s(x)#2", 1),
        ('g + s(g, x, bs="sz")', "s(g,x)", 2),
    ],
)
def test_overlap_is_removed_and_reported(right, loser, lost, rows):
    design = build(right, DATA.sample(rows, replace=True, random_state=0))
    (note,) = [note for note in design.notes if "overlaps" in note]
    assert note.startswith(loser) and f"gives up {lost} " in note
    x, penalty = matrices(design)
    assert np.linalg.eigvalsh(x.T @ x / rows + penalty)[0] > 1e-6
    for term, values in zip(design.terms, design.training, strict=True):
        assert np.abs(term.values(design.table) - values).max() < 1e-9


def test_removing_overlap_leaves_the_fit_alone():
    assert fitted(build("x + s(x)")) == pytest.approx(fitted(build("s(x)")), abs=1e-9)
    assert not build("s(x) + s(z) + ti(x, z)").notes


def test_level_with_one_value_loses_its_slope():
    design = build("s(x, by=g)", DATA.assign(x=DATA["x"].where(DATA["g"] != "b", 0.3)))
    assert [term.null_dimension for term in smooths(design)] == [1, 0, 1]


def test_random_curves_split_into_orthogonal_parts():
    design = build('s(x, g, bs="fs", k=6)')
    term, values = design.terms[1], design.training[1]
    assert (term.kind, term.label, term.size) == ("random", "s(x,g)", 18)
    assert [p.label for p in term.penalties] == ["s(x,g)", "s(x,g)[null1]", "s(x,g)[null2]"]
    gram = values.T @ values / N
    assert gram == pytest.approx(np.diag(gram.diagonal()), abs=1e-9)
    assert np.abs(values[:, 4]) == pytest.approx(1)
    for penalty in term.penalties:
        assert np.trace(gram @ np.linalg.pinv(penalty.matrix)) == pytest.approx(1)


def test_period_leaves_equal_gaps_and_wraps():
    by_period = build('s(month, bs="cc", period=12)')
    by_knots = build('s(month, bs="cc")', knots={"month": [0.5, 12.5]})
    assert np.array_equal(by_period.training[1], by_knots.training[1])
    years = DATA.assign(month=DATA["month"] + 12 * DATA["day"])
    wrapped = build('s(month, bs="cc")', years, knots={"month": [0.5, 12.5]})
    assert wrapped.training[1] == pytest.approx(by_knots.training[1], abs=1e-12)


def test_periodic_columns_are_found_inside_products():
    design = build(
        'te(x, month, bs=c("tp", "cp"), period=12) + s(z)'
        ' + s(g, w, bs="sz", xt="fourier", period=1)'
    )
    assert [term.periodic_columns for term in smooths(design)] == [{"month"}, set(), {"w"}]


def test_markov_field_reaches_regions_without_data():
    design = build('s(g, bs="mrf")', knots={"g": CHAIN})
    x, penalty = matrices(design)
    beta = np.linalg.solve(x.T @ x + penalty, x.T @ DATA["y"].to_numpy())
    new = design.encode(pd.DataFrame({"g": ["c", "d"]}), ["g"])
    last_seen, unseen = design.terms[1].values(new) @ beta[1:]
    assert unseen == pytest.approx(last_seen)
    positions = build('s(g, bs="mrf")', knots={"g": {"a": [2], "b": [1, 3], "c": [2, 4], "d": 3}})
    assert np.array_equal(matrices(positions)[1], penalty)


@pytest.mark.parametrize("name", ["tp", "cr", "ps", "bs", "gp", "tr", "ad"])
def test_default_k_shrinks_with_a_note(name):
    design = build(f's(day, bs="{name}")')
    assert design.terms[1].width == 4
    assert "only 5 distinct" in design.notes[0]


def test_unequal_ranges_warn():
    with pytest.warns(BgamWarning, match=r"te\(x, z\)"):
        build("s(x, z)", DATA.assign(z=DATA["z"] * 1000))


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("s(day, k=6)", "only 5 distinct"),
        ("te(x, day, k=c(4, 6))", "only 5 distinct"),
        ("s(flag)", "linear term or a factor"),
        ("s(x, k=2)", "at least 3"),
        ("s(x, k=4.5)", "whole number"),
        ("s(x, k=c(4, 5))", "whole number"),
        ('s(x, bs="tps")', "Did you mean"),
        ("s(x, kk=4)", "'kk'"),
        ("te(x, z, perio=4)", "'perio'"),
        ("s(x, period=1)", "takes no period"),
        ('s(x, bs="cr", m=1)', "takes no m"),
        ('s(month, bs="cc")', "period=12"),
        ('s(month, bs="cc", period=-1)', "positive"),
        ('s(month, bs="cc", period=1)', "same point"),
        ('s(month, bs="fourier", period=12, k=6)', "odd"),
        ('s(x, z, bs="cr")', "te(x, z"),
        ("s(x, z, m=1)", "from 2"),
        ("s(x, I(2 * x))", "lie on a line"),
        ("te(x, z, k=c(3, 4, 5))", "2 margins"),
        ("te(x, z, d=c(2, 1))", "add up to 2"),
        ("te(x, z, k=60)", "limit"),
        ('s(x, bs="cr", k=5, knots=c(0, 0.5, 1))', "knots give k=3"),
        ('s(x, bs="ps", knots=c(0.2, 0.8))', "enclose the data"),
        ('s(x, bs="tr", knots=c(0.5, 2))', "strictly inside"),
        ('s(x, bs="gp", m=7)', "spherical"),
        ('s(g, bs="mrf")', "neighbours"),
        ('s(g, bs="mrf", xt=list(nb=list(a="b", b="a")))', "no entry for 'c'"),
        ('s(g, bs="mrf", xt=list(nb=list(a="b", b="c", c="b")))', "other way round"),
        ("s(x, tau=0)", "positive"),
        ("s(x, tau=1, fx=TRUE)", "only one"),
        ("s(x, k=5, id=1) + s(z, k=6, id=1)", "differ in k"),
        ("s(x, fx=TRUE) + s(x, fx=TRUE, k=10)", "adds nothing"),
    ],
)
def test_refusals_name_the_cause(right, message):
    with pytest.raises(BgamError, match=re.escape(message)):
        build(right)


@dataclass(frozen=True, eq=False)
class Cosines(Basis):
    name = "test_cosines"
    options = ("slip",)

    k: int
    slip: int

    @classmethod
    def learn(cls, context):
        return cls(context.size(6, 2), context.options.get("slip", 0))

    def evaluate(self, x, orders):
        speeds = np.pi * np.arange(self.k)
        return speeds ** orders[0] * np.cos(x * speeds + orders[0] * np.pi / 2)

    def penalties(self):
        return [(np.diag(np.arange(self.k) ** 4.0), self.k - 1 - self.slip)]


def test_a_users_basis_works_everywhere():
    design = build('s(x, bs="test_cosines") + ti(x, z, bs=c("test_cosines", "cr"))')
    assert [(term.width, term.null_dimension) for term in smooths(design)] == [(5, 0), (16, 0)]
    assert design.training[1].mean(axis=0) == pytest.approx(0, abs=1e-12)
    with pytest.raises(BgamError, match="rank 4, but it has 5"):
        build('s(x, bs="test_cosines", slip=1)')
    with pytest.raises(BgamError, match="built in"):
        type("Mine", (Cosines,), {"name": "tp"})


def test_far_outlier_warns_or_is_refused():
    def with_outlier(value):
        return DATA.assign(x=np.append(value, DATA["x"][1:]))

    with pytest.warns(BgamWarning, match='bs="graded"'):
        build("s(x)", with_outlier(1e4))
    with pytest.raises(BgamError, match="too crowded"):
        build("s(x)", with_outlier(1e12))
    assert "overlaps" in build('x + s(x, bs="cr")', with_outlier(1e4)).notes[0]


@pytest.mark.parametrize("right", ["s(x, m=2)", "s(x, z)", 's(x, bs="gp")', "te(x, z)"])
def test_level_absent_from_new_data_gives_zeros(right):
    design = build(right.replace(")", ", by=g)"))
    table = design.encode(
        DATA.head(3).assign(g="a"), ["x", "z", "g"] if "z" in right else ["x", "g"]
    )
    first, second, _ = (term.values(table, {"x": 1}) for term in smooths(design))
    assert first.any() and not second.any()


def test_customary_m_in_cubic_random_curves_only_warns():
    with pytest.warns(BgamWarning, match="no effect"):
        design = build('s(x, g, bs="fs", xt="cr", m=1, k=5)')
    assert np.array_equal(design.training[1], build('s(x, g, bs="fs", xt="cr", k=5)').training[1])
