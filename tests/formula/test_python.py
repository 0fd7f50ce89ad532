"""Python's operators mean what they do in Python, and hints do not change the model."""

import numpy as np
import pytest
from design.sample_frames import build, frame
from numpy.testing import assert_allclose

import bgam
from bgam.errors import BgamError

T = np.arange(120) / 4 - 10.125


def evaluate(expression):
    design = build(f"y ~ offset({expression})", frame().assign(t=T))
    return design.offset(design.table)


def generated(seed):
    rng = np.random.default_rng(seed)

    def arithmetic():
        steps = (
            f" {rng.choice(['+', '-', '*', '/', '//', '%'])} {k}" for k in rng.choice([2, -4, 8], 3)
        )
        return rng.choice(["t", "-t", "7 * t", "-t ** 2"]) + "".join(steps)

    links = (f" {rng.choice(['<', '<=', '>', '>=', '!='])} {arithmetic()}" for _ in range(seed % 4))
    return arithmetic() + "".join(links)


@pytest.mark.parametrize(
    "expression",
    [
        "0.2 < t < 6",
        "7*t // 2",
        "2*t % 3",
        "-t // 2",
        "0 < t <= 2 * t < 9",
        *map(generated, range(40)),
    ],
)
def test_expressions_are_pythons(expression):
    assert_allclose(evaluate(expression), [float(eval(expression, {"t": t})) for t in T])


def test_rs_operators_bind_as_in_r():
    assert_allclose(evaluate("7*t %/% 2 + 2*t %% 3"), 7 * (T // 2) + 2 * (T % 3))
    assert_allclose(evaluate("t > 0 & t < 5 | t < -9"), (T > 0) & (T < 5) | (T < -9))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("(t > 0) & (x > 2) == 0", "R would apply == first"),
        ("t == 1 | 2", "%in%"),
        ("k & 1", "remainder"),
        ("t > 0 == TRUE", "two constants"),
        ("t > 0 and t < 5", "write &"),
        ("not t > 0", "write !"),
        ("~(t > 0)", "write !"),
    ],
)
def test_what_has_two_readings_is_refused(expression, message):
    with pytest.raises(BgamError, match=message):
        evaluate(expression)


@pytest.mark.parametrize(
    ("right", "family", "hint"),
    [
        *(("x", name, None) for name in ("dirichlet", "skew_normal", "beta_prime")),
        *(("x", name, None) for name in ("inverse.gaussian", "truncated_poisson", "logit_normal")),
        *((f"{name}(x)", "gaussian", None) for name in ("lag", "dnorm", "log3", "cumsum", "cot")),
        ("s(x, bs='soap')", "gaussian", None),
        ("x", "gausian", "gaussian"),
        ("x", "log-normal", "lognormal"),
        ("sqtr(x)", "gaussian", "sqrt"),
        ("flag_2", "gaussian", "flag"),
    ],
)
def test_only_a_slip_draws_a_hint(right, family, hint):
    with pytest.raises(BgamError, match="Unknown") as refusal:
        bgam.Model(f"y ~ {right}", frame(), family)
    assert (
        (f"Did you mean {hint!r}" in str(refusal.value))
        if hint
        else ("Did you" not in str(refusal.value))
    )
