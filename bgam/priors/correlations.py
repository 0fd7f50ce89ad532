"""Correlation matrices as independent scalars, their canonical partial correlations."""

from collections.abc import Sequence

from bgam.priors.parameter import Parameter
from bgam.priors.prior import Prior
from bgam.symbolic import Value


def partial_correlations(
    name: str, labels: Sequence[str], prefix: str = "", eta: float = 1.0
) -> tuple[Parameter, ...]:
    """Return the parameters that give a correlation matrix the LKJ(`eta`) prior.

    They come in the order (1, 0), (2, 0), (2, 1) and so on. Entry (i, j) is the correlation of
    variables i and j given those before j, and is labelled ``{prefix}{labels[j]},{labels[i]}``.
    The Beta shapes are those of Lewandowski, Kurowicka and Joe (2009).
    """
    q = len(labels)
    shapes = [eta + (q - 2 - j) / 2 for j in range(q - 1)]
    priors = [Prior("Beta", alpha=shape, beta=shape) for shape in shapes]
    return tuple(
        Parameter(
            name=name,
            label=f"{prefix}{labels[j]},{labels[i]}",
            lower=-1.0,
            upper=1.0,
            prior=priors[j],
            start=0.0,
        )
        for i in range(q)
        for j in range(i)
    )


def correlation_root(partials: Sequence[Value], q: int) -> list[list[Value]]:
    """Return the lower Cholesky factor of the correlation matrix, as `q` rows of `q` entries.

    The partial correlations may be floats, arrays of draws, expressions or PyTensor scalars.
    The first diagonal entry and those above the diagonal are always floats.
    """
    rows = []
    remaining = iter(partials)
    for i in range(q):
        row = []
        length: Value = 1.0
        for _ in range(i):
            partial = next(remaining)
            row.append(partial * length)
            length = length * (1.0 - partial * partial) ** 0.5
        rows.append([*row, length, *[0.0] * (q - 1 - i)])
    return rows
