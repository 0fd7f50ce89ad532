"""What censoring does to a row's density and to the response's spread, in any family."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.families.response import INTERVAL, Response, Rows
from bgam.frequencies import Frequencies
from bgam.symbolic import Value


def log_censored(
    log_tail: Callable[..., Value], rows: Rows, eta: Value, p: Mapping[str, Any], discrete: bool
) -> Value:
    """Return the log probability of each row's tail or interval, given a family's `log_tail`."""
    if rows.upper is None:
        return log_tail(rows, eta, p)
    between = sym.equal(rows.status, INTERVAL)
    tail = log_tail(rows._replace(status=sym.where(between, 1.0, rows.status)), eta, p)
    # An interval is a difference of the two tails that are small, and so keep their digits.
    low, step = between * sym.less(np.log(0.5), tail), float(discrete)

    def beyond(y: Value, side: Value, wanted: Value) -> Value:
        return log_tail(rows._replace(y=y, status=side), sym.where(wanted, eta, np.nan), p)

    outer = sym.where(low, beyond(rows.upper, -1.0, low), tail)
    inner = beyond(sym.where(low, rows.y - step, rows.upper + step), 1.0 - 2.0 * low, between)
    whole = low * sym.equal(rows.y, 0.0) * step  # No count is below zero.
    rest = sym.where(whole, 0.0, sym.log(-sym.expm1(inner - outer)))
    return sym.where(between, outer + rest, tail)


def visible_spread(response: Response, frequencies: Frequencies) -> float:
    """Return the share of its SD that a normal response keeps if it is censored this often."""
    if response.status is None:
        return 1.0
    tails = np.array([frequencies.mean(response.status == side) for side in (-1, 1)])
    tails = tails[tails > 0]
    if not 0 < tails.sum() < 1 - 1e-12:
        return 1.0  # A refit may have left out every censored row, or every exact one.
    # What clipping each tail takes from the mean, outwards, and from the mean square.
    limits = -special.ndtri(tails)
    densities = np.exp(-(limits**2) / 2) / np.sqrt(2 * np.pi)
    shifts, losses = densities - limits * tails, tails * (1 - limits**2) + limits * densities
    return float(np.sqrt(1 - losses.sum() - (shifts[0] - shifts[1:].sum()) ** 2))
