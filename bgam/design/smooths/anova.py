"""The tensor product ``t2``, whose parts each have a variance of their own.

Each margin is split into the functions that its penalty measures and those that it leaves alone.
Every product of one part from each margin gets a ridge penalty, unless all are unpenalised.

References
----------
Wood, Scheipl and Faraway (2013), "Straightforward intermediate rank tensor product smoothing in
mixed models", Statistics and Computing 23, 341-360.
"""

import itertools
from functools import reduce

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.bases import Context
from bgam.design.smooths.block import Block, Roughness, inverse_root
from bgam.design.smooths.smooth_term import SmoothRequest
from bgam.formula.arguments import as_tuple


def split_margin(block: Block, context: Context) -> Block:
    """Re-express a margin as functions of unit roughness, followed by the unpenalised ones."""
    if len(block.penalties) > 1:
        raise context.refuse("each margin of t2() must have one penalty. Use te() for this basis.")
    matrix, rank, *_ = block.penalties[0]
    null = _triangular(block.null)
    if null.shape[1]:
        values = block.basis.evaluate(context.x, (0,) * len(context.names)) @ block.transform @ null
        shares = context.counts / context.counts.sum()
        sizes = np.sqrt(shares @ values**2)
        spread = (values - shares @ values) / sizes
        # The least varying comes first, which is the constant.
        null = null / sizes @ np.linalg.eigh(spread.T * shares @ spread)[1]
    identity = np.eye(block.width)
    ridge = Roughness(identity[:, :rank] @ identity[:rank], rank, "")
    change = np.hstack([inverse_root(matrix, rank), null])
    return Block(block.basis, block.transform @ change, (ridge,), identity[:, rank:])


def _triangular(null: Floats) -> Floats:
    """Turn orthonormal columns so that each starts further down than the last.

    The prior depends on this choice, which is the one that mgcv's eigenvectors make.
    """
    used = null[np.abs(null).max(axis=1, initial=0.0) > 1e-8]
    return null @ np.linalg.qr(used.T)[0] if null.shape[1] else null


def anova_block(product: Block, margins: list[Block], request: SmoothRequest) -> Block:
    """Give each part of a product of split margins its penalty, and keep those of ``ord``."""
    full, orders = _options(request, len(margins))
    columns = np.arange(product.width).reshape([margin.width for margin in margins])
    penalised: list[tuple[Ints, str, tuple[int, ...]]] = []
    free = [columns.ravel()[:0]]
    for backwards in itertools.product(*(_parts(margin, full) for margin in margins[::-1])):
        tags, places = zip(*backwards[::-1], strict=True)
        rough = tuple(index for index, tag in enumerate(tags) if tag == "r")
        own = columns[np.ix_(*places)].ravel()
        if len(rough) in orders and rough:
            penalised.append((own, "".join(tags), rough))
        elif len(rough) in orders:
            free.append(own)
    kept = reduce(np.union1d, [own for own, *_ in penalised] + free)
    if not len(kept):
        raise request.refuse(f"these margins have no part of order {orders}. Leave ord out.")
    penalties = tuple(
        Roughness(np.diag(1.0 * np.isin(kept, own)), len(own), tag, rough)
        for own, tag, rough in penalised
    )
    null = np.eye(len(kept))[:, np.isin(kept, np.concatenate(free))]
    whole = len(kept) == product.width
    basis = product.basis if whole else product.basis.combine(product.transform[:, kept])
    return Block(basis, np.eye(len(kept)), penalties, null, centred=not null.shape[1])


def _parts(margin: Block, full: bool) -> list[tuple[str, list[int]]]:
    """Name a margin's parts as mgcv does, and list their columns."""
    rank = margin.width - margin.null.shape[1]
    null = list(range(rank, margin.width))
    apart = [(str(number), [column]) for number, column in enumerate(null, start=1)]
    parts = [("r", list(range(rank))), *(apart if full else [("n", null)])]
    return [part for part in parts if part[1]]


def _options(request: SmoothRequest, count: int) -> tuple[bool, list[int]]:
    full = request.options.get("full", False)
    if full not in (True, False):
        raise request.refuse(f"full must be TRUE or FALSE, not {full!r}.")
    orders = list(as_tuple(request.options.get("ord", tuple(range(count + 1)))))
    if not orders or any(order not in range(count + 1) for order in orders):
        raise request.refuse(
            f"ord lists how many margins may be curved in a part, from 0 to {count}, not {orders}."
        )
    return full, orders
