"""A formula is used whole or refused, with the place underlined."""

import time

import numpy as np
import pytest
from design.sample_frames import build, frame
from hypothesis import given, settings
from hypothesis import strategies as st

from bgam import limits
from bgam.errors import BgamError
from bgam.formula.arguments import literal
from bgam.formula.parser import parse_expression

DATA = frame(60)


def underlined(error):
    *_, line, marks = str(error).split("\n")
    return line[marks.index("^") : len(marks)]


@pytest.mark.parametrize(
    ("formula", "place", "message"),
    [
        ("y ~ s(x) s(z)", "s", "operator"),
        ("y ~ x + z | a", "|", "parentheses"),
        ("y ~ 1e-3 + x", "1e-3", "not a term"),
        ("y ~ x + (z", "", "ends where"),
        ("y ~ x ~ z", "~", "end of the formula"),
        ("~ x", "~", "response"),
        ("y ~ `x", "`", "not closed"),
        ("y ~ data$x", "$", "only the data's columns"),
        ("y ~ s(xx)", "xx", "Did you mean 'x'"),
        ("y ~ DATA", "DATA", "Unknown column"),
        ("y ~ frame(x)", "frame(x)", "Unknown function"),
        ("y ~ np.load('x')", "np.load('x')", "Unknown function"),
        ("y ~ s(x, k=size)", "size", "Python's variables"),
        ("y ~ s(x, k=4, k=5)", "k", "twice"),
        ("y ~ s(x, 5)", "5", "k=10"),
        ("y ~ s(x, by='a')", "'a'", "without quotes"),
        ("y ~ poly(x, degre=2)", "poly(x, degre=2)", "Did you mean 'degree'"),
        ("y ~ poly(k, 3)", "poly(k, 3)", "3 distinct"),
        ("y ~ x + x^2", "x^2", r"I\(x\^2\)"),
        ("y ~ x * 2", "2", "not a term"),
        ("y ~ x + (z %% 2)", "z %% 2", "inside I"),
        ("y ~ poly(x, z, degree=2)", "z", "one covariate"),
        ("y ~ cut(x, 1)", "cut(x, 1)", "number of intervals"),
        ("y ~ x - z", "z", "removes nothing"),
        ("y ~ s(x) * a", "s(x)", "by=g"),
        ("y ~ s(x, sp=0.1)", "0.1", "tau="),
        ("y ~ bs(x, df=2)", "bs(x, df=2)", "from 3 to"),
        ("y ~ ns(x, knots=7)", "ns(x, knots=7)", "strictly between"),
        ("y ~ ns(x, df=4, knots=2)", "ns(x, df=4, knots=2)", "give df=2"),
        ("y ~ log(ns(x, 3))", "ns(x, 3)", "term of its own"),
        ("y ~ s(a)", "a", "is a factor"),
        ("y ~ log(z)", "log(z)", "not finite in"),
        ("y ~ I(log(z) > 0)", "I(log(z) > 0)", "not finite in"),
        ("y ~ I(a == 'P')", "a == 'P'", "Unknown level"),
        ("y ~ C(a, levels=['p', 'q'])", "C(a, levels=['p', 'q'])", "leaves out 'r'"),
        ("y ~ cut(x, c(1, 2, 2.5))", "cut(x, c(1, 2, 2.5))", "no level"),
        ("y ~ s(k, id, bs='re')", "s(k, id, bs='re')", r"C\(id\)"),
        ("y ~ s(id, bs='re', m=2)", "s(id, bs='re', m=2)", "Unknown argument"),
        ("y ~ (1 | id) + (x | id)", "x | id", "told apart"),
        ("y ~ (s(x) | id)", "s(x) | id", "fs"),
        ("y ~ x + s(y)", "y", "is the response"),
        ("y ~ scale(x * 1e300)", "x * 1e300", "Rescale"),
        ("mean(y) ~ x", "mean(y)", "from a column"),
        ("y + z ~ x", "y + z", "one response"),
        ("censored(y, k) ~ x", "k", "'left', 'none', 'right' or 'interval'"),
        (["y ~ x", "sigma ~ x", "sigma ~ z"], "sigma", "already"),
    ],
)
def test_errors_underline_the_place(formula, place, message):
    with pytest.raises(BgamError, match=message) as caught:
        build(formula, DATA)
    assert underlined(caught.value) == place


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2**3**2", 512),
        ("-2^2", -4),
        ("10 - 3 - 2", 5),
        ("2 * pi / 4", np.pi / 2),
        ("c(4L, 1e-3, NA, T)", (4, 0.001, None, True)),
        ("c(1:3, rep(0, 2))", (1, 2, 3, 0, 0)),
        ("[(2, 1), [3]]", ((2, 1), (3,))),
        ("list(nb = list(a = 'b', `2` = c(1, 3)))", {"nb": {"a": "b", "2": (1, 3)}}),
        ("{'nb': {1: [2], 'a': None}}", {"nb": {"1": (2,), "a": None}}),
        (r"'it\'s'", "it's"),
    ],
)
def test_constants(text, value):
    assert literal(parse_expression(text)) == value


def test_deleting_any_operator_is_an_error():
    formula = "y ~ a * b + x : z + s( x , k = 4 ) + I( z ^ 2 / x ) + ( 1 + x | id )"
    words = formula.split()
    build(" ".join(words), DATA)
    for i, word in enumerate(words):
        if word in "~*+:,=^/|()":
            with pytest.raises(BgamError):
                build(" ".join(words[:i] + words[i + 1 :]), DATA)


def test_a_formula_runs_no_code(tmp_path):
    target = tmp_path / "made"
    for code in (f"open('{target}', 'w')", f"x.to_csv('{target}')", f"np.savetxt('{target}', x)"):
        for formula in (f"y ~ {code}", f"y ~ I({code})", f"y ~ s(x, k={code})"):
            with pytest.raises(BgamError):
                build(formula, DATA)
    assert not target.exists()


WIDE = frame(30_000).assign(many=np.arange(30_000) % 15_000, some=np.arange(30_000) % 900)


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ("x + " * 6000 + "x", "characters"),
        ("(" * 5000 + "x" + ")" * 5000, "nests"),
        ("-" * 5000 + "x", "nests"),
        ("I(" + "!" * 5000 + "x)", "nests"),
        ("x:" * 5000 + "x", "nests"),
        ("x^" * 5000 + "x", "nests"),
        ("*".join(f"v{i}" for i in range(30)), "terms"),
        ("(" + "+".join(f"v{i}" for i in range(900)) + ")^99999999999", "terms"),
        ("s(x, k=1e9)", "k"),
        ("te(x, z, k=1000)", "limit"),
        ("poly(x, 1000000)", "degree"),
        ("s(x, k=rep(rep(rep(1, 2000), 2000), 2000))", "rep"),
        ("C(many)", "random effect"),
        ("C(many):C(some):C(id)", "coefficients"),
        ("s(x, by=C(many))", "coefficients"),
        ("s(x, many, bs='fs', k=1000)", "GiB"),
    ],
    ids=lambda value: value[:20],
)
def test_limits_refuse_at_once(side, message):
    start = time.process_time()
    with pytest.raises(BgamError, match=message):
        build(f"y ~ {side}", WIDE)
    assert time.process_time() - start < 1


def test_what_is_within_the_limits_works():
    depth = limits.NESTING - 2
    assert build("y ~ " + "sin(" * depth + "x" + ")" * depth, DATA).size == 2
    assert build("y ~ I(" + "x + " * 2000 + "z)", DATA).size == 2


def test_the_memory_limit_can_be_changed(monkeypatch):
    monkeypatch.setattr(limits, "MEMORY", 1000)
    with pytest.raises(BgamError, match=r"bgam\.limits\.MEMORY"):
        build("y ~ s(x)", DATA)


ATOMS = "x z a b k id flag y . pi T 0 1 2 3 0.5 1e300 Inf NA TRUE 'p' 're' 'fs' 'sz' 'cr'"
CALLS = (
    "s te ti I C c log poly scale center offset factor ordered relevel cut ifelse interaction "
    "cbind censored mean sd round as.numeric rep list pmax"
)
KEYS = "k bs by m d id tau fx levels labels ref raw degree center scale breaks base xt knots"
OPERATORS = "+ + + - * / : ^ | || & == < %in% %%"
atoms, calls, keys, operators = (
    st.sampled_from(words.split()) for words in (ATOMS, CALLS, KEYS, OPERATORS)
)


def grow(inner):
    argument = inner | st.builds("{}={}".format, keys, inner)
    return st.one_of(
        st.builds("{} {} {}".format, inner, operators, inner),
        st.builds("({})".format, inner),
        st.builds("-{}".format, inner),
        st.builds("{}({})".format, calls, st.lists(argument, max_size=3).map(", ".join)),
    )


pieces = st.recursive(atoms, grow, max_leaves=6)
soup = st.lists(atoms | calls | operators | st.sampled_from("()[]{},=~`'! ")).map("".join)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    st.one_of(
        st.text(),
        st.builds("y ~ {}".format, pieces | soup | st.text()),
        st.builds("{} ~ x".format, pieces),
    )
)
@pytest.mark.filterwarnings("ignore::bgam.errors.BgamWarning", "error::RuntimeWarning")
def test_any_string_gives_a_design_or_a_refusal(formula):
    try:
        design = build(formula, DATA)
    except BgamError:
        return
    for term, values in zip(design.terms, design.training, strict=True):
        assert values.shape == (len(DATA), term.width)
        assert np.isfinite(values).all()
