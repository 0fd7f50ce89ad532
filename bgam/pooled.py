"""Fits that no model made: one pooled over imputed data sets, and one loaded from a file."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from inspect import signature
from os import PathLike
from typing import Any

import pandas as pd

from bgam.comparison.pooling import Tables, pooled
from bgam.errors import BgamError
from bgam.fit.joint import JointFit
from bgam.model import Fit
from bgam.posterior import Posterior
from bgam.results.reports import tables
from bgam.specification import Specification

# Any other member of a fit is refused, so that a new one cannot give a wrong answer here.
ANSWERED = "curve term parameter plot summary hyperparameters edf scale method idata save"
FOR_NEW_ROWS = "predict simulate residuals score"


class PooledFit(Fit):
    """What `pool` returns. It answers only what does not depend on one data set's rows."""

    def __getattribute__(self, name: str) -> Any:
        inherited = not name.startswith("_") and hasattr(Fit, name) and name not in vars(PooledFit)
        if not inherited or name in ANSWERED.split():
            return super().__getattribute__(name)
        if name in FOR_NEW_ROWS.split():
            return _for_new_rows(super().__getattribute__(name))
        raise _refusal(name)

    def __reduce__(self) -> Any:
        return assembled, (self.specification, self.posterior, self._term_tables)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The parametric coefficients, and those of any term whose columns the fits share."""
        design = self.specification.design
        named = tables.pooled_coefficients(self.specification, self.posterior, self._term_tables)
        rest = tables.coefficients(self.specification, self.posterior)
        rest = rest.drop(rest.index[tables.parametric(design)])
        return pd.concat([named[tables.COLUMNS], rest.drop(self._term_tables["unshared"].index)])

    def anova(self) -> pd.DataFrame:
        """Test each parametric term by the fits' pooled Wald statistic."""
        return self._term_tables["marginal"].copy()


def _refusal(what: str) -> BgamError:
    return BgamError(
        f"{what} belongs to one data set, and this fit is pooled over several. Ask it of each of "
        "the fits that were pooled."
    )


def _for_new_rows(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def checked(*args: Any, **keywords: Any) -> Any:
        if signature(method).bind(*args, **keywords).arguments.get("newdata") is None:
            raise _refusal(f"Without newdata, {method.__name__}()")
        return method(*args, **keywords)

    return checked


def assembled(spec: Specification, posterior: Posterior, term_tables: Tables) -> Fit:
    """Return a fit with the tables that were computed for it earlier."""
    fit = (PooledFit if posterior.is_pooled else Fit)(spec, posterior)
    fit._term_tables = term_tables
    return fit


def pool(fits: Iterable[Fit]) -> Fit:
    """Combine fits of one model to several imputed data sets, by Rubin's rules.

    Parameters
    ----------
    fits
        Two or more, by one method. Their knots, centring and basis sizes may differ.

    Returns
    -------
    Fit
        Its curves, terms, tables and predictions for new rows allow for the missing values.
        What belongs to one data set, such as `Fit.check` or `Fit.loo`, is refused.

    Examples
    --------
    >>> fit = bgam.pool(bgam.Model("y ~ arm + s(age)", each).fit("reml") for each in completed)
    >>> fit.curve("age", by="arm").difference("arm").plot()
    """
    members = list(fits) if isinstance(fits, Iterable) else []
    if len(members) < 2:
        raise BgamError("pool takes a list of two or more fits, one for each imputed data set.")
    return assembled(*pooled(members))


def load(path: str | PathLike[str]) -> Any:
    """Read a saved `Fit` or `JointFit`. Loading runs no code from the file and refits nothing."""
    from bgam.storage import read

    contents = read(path)
    return assembled(*contents) if isinstance(contents, tuple) else JointFit(contents)
