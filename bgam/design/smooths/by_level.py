"""A curve for each level of a factor: random (``bs="fs"``) or summing to zero (``bs="sz"``)."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bgam.arrays import Floats
from bgam.bases.lookup import Lookup
from bgam.design.data.covariate import Factor
from bgam.design.smooths.block import Block, Roughness, inverse_root
from bgam.design.smooths.margin import Learner
from bgam.design.smooths.tensor import kronecker, product_block
from bgam.frequencies import Frequencies

_MOST_CELLS = 50


def curve_block(learner: Learner, positions: list[int]) -> Block:
    """Learn the basis that every level shares, which ``xt`` names."""
    request = learner.request
    options = dict(request.options)
    if not positions:
        raise request.refuse('it needs a numeric covariate beside the factor. Else use bs="re".')
    extra = options.pop("xt", None)
    if isinstance(extra, Mapping):
        if set(extra) != {"bs"}:
            raise request.refuse(
                f'xt names the curves\' basis, as xt=list(bs="cr"), not {extra!r}.'
            )
        extra = extra["bs"]
    block = learner.single(extra, positions, options)
    if len(block.penalties) > 1:
        raise request.refuse(f"the curves' basis must have one penalty, and {extra!r} has several.")
    return block


def random_curves(
    block: Block, x: Floats, values: Floats, frequencies: Frequencies
) -> tuple[Block, Floats]:
    """Split a basis into wiggles, which share a variance, and null functions, with one each.

    The parts are orthogonal over the data, so a level's mean is all in the constant. Returns the
    block and the matrix that takes the old columns, whose `values` at `x` are given, to the new.
    """
    (penalty,) = block.penalties
    gram = frequencies.products(values)
    null = block.null @ np.linalg.inv(np.linalg.cholesky(block.null.T @ gram @ block.null)).T
    # Turn the null functions so that they start with the constant, then each covariate's trend.
    trends = np.column_stack([np.ones(len(x)), (x - frequencies.mean(x)) / np.ptp(x, axis=0)])
    overlaps = frequencies.weighted(values).T @ frequencies.weighted(trends)
    null = null @ np.linalg.qr(null.T @ overlaps, mode="complete")[0]
    wiggles = inverse_root(penalty.matrix, penalty.rank)
    wiggles -= null @ (null.T @ gram @ wiggles)
    variances, turn = np.linalg.eigh(wiggles.T @ gram @ wiggles)
    matrix = np.hstack([wiggles @ turn / np.sqrt(variances.sum()), null])
    position, count = np.arange(block.width), null.shape[1]
    penalties = [Roughness(np.diag(1.0 * (position < penalty.rank)), penalty.rank, "")]
    for index in range(count):
        tag = "null" if count == 1 else f"null{index + 1}"
        own = np.diag(1.0 * (position == penalty.rank + index))
        penalties.append(Roughness(own, 1, tag, ()))
    return Block(block.basis, matrix, tuple(penalties), block.null[:, :0]), matrix


def zero_sum_block(learner: Learner) -> Block:
    """Build curves that sum to zero over each factor. The covariates list the factors first."""
    request = learner.request
    factors = [each for each in request.covariates if isinstance(each, Factor)]
    for factor in factors:
        if len(factor.levels) < 2:
            raise request.refuse(f"{factor.label} has one level. Use a plain smooth.")
    curve = curve_block(learner, list(range(len(factors), len(request.covariates))))
    sizes = [len(factor.levels) for factor in factors]
    learner.contexts[0].limit(math.prod(size - 1 for size in sizes) * curve.width)
    shared = "id" in request.options or request.options.get("fx")
    if math.prod(sizes) > _MOST_CELLS and not shared:
        raise request.refuse(
            f"each of its {math.prod(sizes)} curves would have a smoothing parameter, and the "
            f'limit is {_MOST_CELLS}. Share one with id=1, or use bs="fs".'
        )
    contrasts = [np.vstack([np.eye(size - 1), -np.ones(size - 1)]) for size in sizes]
    margins = [
        Block(Lookup(contrast), np.eye(len(contrast) - 1), (), np.eye(len(contrast) - 1))
        for contrast in contrasts
    ]
    dimensions = [1] * len(factors) + [len(request.covariates) - len(factors)]
    block = product_block([*margins, curve], dimensions, [""] * len(dimensions))
    cells, (matrix, rank, *_) = kronecker(*contrasts), curve.penalties[0]
    if shared:
        penalties = [Roughness(kronecker(cells.T @ cells, matrix), cells.shape[1] * rank, "")]
    elif cells.shape[1] == 1:
        # With two levels the curves mirror each other, so their penalties are one and the same.
        penalties = [Roughness(matrix, rank, "")]
    else:
        names = itertools.product(*(factor.levels for factor in factors))
        penalties = [
            Roughness(kronecker(np.outer(cell, cell), matrix), rank, ",".join(name))
            for cell, name in zip(cells, names, strict=True)
        ]
    return replace(block, penalties=tuple(penalties), centred=True)
