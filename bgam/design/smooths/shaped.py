"""Splines that are monotone, convex or concave whenever some coefficients are not negative."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from bgam.arrays import Floats
from bgam.bases.b_spline import b_splines
from bgam.bases.graded import graded_knots
from bgam.bases.piecewise import Piecewise
from bgam.design.data.covariate import Numeric
from bgam.design.smooths.block import Block, Roughness
from bgam.design.smooths.margin import Learner
from bgam.design.smooths.smooth_term import CURVATURES, SLOPES, Signs, SmoothRequest
from bgam.errors import unknown
from bgam.formula.arguments import as_tuple

SCAM = {
    "mpi": ("increasing",),
    "mpd": ("decreasing",),
    "cx": ("convex",),
    "cv": ("concave",),
    "micx": ("increasing", "convex"),
    "micv": ("increasing", "concave"),
    "mdcx": ("decreasing", "convex"),
    "mdcv": ("decreasing", "concave"),
}
# Where a default k starts and stops. The prior bends sharply where it must, and NUTS pays k cubed.
FIRST_K, MOST_K = 20, 40
# A cubic spline needs so many pieces between two values to rise there, and nowhere else.
PIECES = 3


def with_shape(request: SmoothRequest) -> SmoothRequest:
    """Check a request for a shape, however it is spelt, and leave it as a tuple in ``shape``."""
    options = dict(request.options)
    named = [SCAM[bs] for bs in as_tuple(options.get("bs")) if isinstance(bs, str) and bs in SCAM]
    if not named and "shape" not in options:
        return request
    plain = request.function == "s" and request.grouping is None and not request.matrices
    if not plain or [type(each) for each in request.covariates] != [Numeric]:
        raise request.refuse(
            'a shape is for s() of one numeric covariate, as in s(x, shape="increasing"). '
            "It may have by=, and other terms beside it."
        )
    shape = named[0] if named else _read(request, options["shape"])
    if "shape" in options and "bs" in options:
        raise request.refuse("shape= has its own basis. Give shape= or bs=, not both.")
    if "bs" in options and options.pop("bs") not in SCAM:
        raise request.refuse('bs must be one name, or write shape=c("increasing", "concave").')
    if options.get("fx") is False:
        del options["fx"]
    for name in sorted(options.keys() - {"shape", "k", "id"}):
        raise request.refuse(f"a smooth with a shape takes k, by and id, but no {name}=.")
    return replace(request, options=options | {"shape": shape})


def _read(request: SmoothRequest, given: Any) -> tuple[str, ...]:
    names = as_tuple(given)
    for name in names:
        if not isinstance(name, str) or name not in SLOPES | CURVATURES:
            raise request.refuse(str(unknown("shape", name, [*SLOPES, *CURVATURES])))
    for shape in SCAM.values():
        if set(shape) == set(names):
            return shape
    raise request.refuse(
        "shape takes one of increasing and decreasing, one of convex and concave, or one of each."
    )


def shaped_block(learner: Learner, multiplier: Floats | None) -> Block:
    """Learn a cubic spline from the B-splines of its constrained derivative.

    Their coefficients come first. Then comes the straight line of a convex or concave curve, and
    then the constant that a `multiplier` needs. Each column has a root mean square of 1. The knots
    and the penalty are a graded smooth's, so a pilot fit moves the knots to where the curve bends.
    """
    slope, curvature = Signs.of(learner.request.shape)
    order = 2 if curvature else 1
    context = learner.context([0], {"k": learner.request.options.get("k")})
    if context.knots != (None,):
        raise context.refuse(f"a shape places its own knots. Give none for {context.names[0]}.")
    learner.default("graded")
    most = PIECES * len(context.x) if context.k else min(PIECES * len(context.x), MOST_K)
    # Knots that have followed the bends are worth twice as many even ones.
    first = FIRST_K // 2 if context.stiffness is not None and context.growth >= 2 else FIRST_K
    k = context.size(min(first, most), 4, distinct=most)
    count, (breaks, stiffness) = k - order, graded_knots(context, k - 2, PIECES)
    derivative = b_splines(np.pad(breaks, 3 - order, mode="edge"), 3 - order)
    pieces = derivative.coefficients[1:-1] * (curvature or slope)
    widths = np.diff(breaks) / derivative.scale
    if curvature:
        # The slope is built up from the end at which it is nearest to zero.
        pieces = _integral(pieces, widths, from_right=slope * curvature < 0)
        if slope * curvature > 0:
            pieces = pieces[..., ::-1]  # That end goes next to the line.
        line = np.broadcast_to(np.eye(3, 1) * (slope or 1), (len(pieces), 3, 1))
        pieces = np.concatenate([pieces, line], axis=2)
    curves = Piecewise.between(breaks, _integral(pieces, widths))
    constant = np.zeros((*curves.coefficients.shape[:2], 1))
    constant[:, 0] = 1.0
    curves = replace(curves, coefficients=np.concatenate([curves.coefficients, constant], axis=2))

    varies = multiplier is not None and np.ptp(multiplier) > 0
    shares = (
        learner.frequencies.shares(len(learner.x)) * (1 if multiplier is None else multiplier) ** 2
    )
    values = curves.evaluate(learner.x, (0,)) * np.sqrt(shares)[:, None]
    # What has no sign is taken out of the rest, which centres the term.
    mixing, signed = np.eye(values.shape[1]), count + bool(slope and curvature)
    for j in range(len(mixing) - 1, signed - 1, -1):
        mixed = values @ mixing
        mixing[:, :j] -= np.outer(
            mixing[:, j], mixed[:, j] @ mixed[:, :j] / np.sum(mixed[:, j] ** 2)
        )
    mixing = mixing if varies else mixing[:, :-1]
    sizes = np.linalg.norm(values @ mixing, axis=0)
    mixing = mixing / sizes
    curves = curves.combine(mixing)
    roots = np.sqrt(np.pad(stiffness, 1))[:, None, None]
    matrix = replace(curves, coefficients=curves.coefficients * roots).roughness(2)
    null = linalg.block_diag(sizes[:count, None], np.eye(len(sizes) - count))[:, order - 1 :]
    null /= np.linalg.norm(null, axis=0)
    penalties = (Roughness(matrix, k - 2, ""),)
    return Block(curves, np.eye(len(sizes)), penalties, null, centred=True, prior="shaped")


def _integral(pieces: Floats, widths: Floats, from_right: bool = False) -> Floats:
    """Integrate polynomials, pieces by powers by functions, from one end. Zeros stay exact."""
    powers = np.arange(1, pieces.shape[1] + 1)
    raised = pieces / powers[:, None]
    gains = np.einsum("ip,ipf->if", widths[:, None] ** powers, raised)
    starts = -np.cumsum(gains[::-1], axis=0)[::-1] if from_right else np.cumsum(gains, 0) - gains
    return np.concatenate([starts[:, None], raised], axis=1)
