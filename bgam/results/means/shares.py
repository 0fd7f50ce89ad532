"""How much each row of the data counts when a query holds or averages a covariate."""

import numpy as np

from bgam.arrays import Floats
from bgam.specification import Specification


def row_shares(spec: Specification, *, as_rate: bool = True) -> Floats:
    """Return each row's weight times its trials and, for a count `as_rate`, its exposure.

    Merging rows of one kind, or splitting one, then changes no median and no average.
    """
    design, shares = spec.design, spec.response.weights * spec.response.trials
    if as_rate and spec.family.is_rate and design.offsets["mu"]:
        shares = shares * np.exp(design.offset(design.table))
    if np.allclose(shares, whole := np.rint(shares), rtol=1e-12, atol=0):
        return whole
    # Fractions count as very many copies, so that their unit plays no part in a quantile.
    return shares * (2**30 / shares.sum())
