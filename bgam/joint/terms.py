"""Add the right side of a formula to the open PyMC model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bgam.arguments import read_finite
from bgam.design.build import Plan
from bgam.design.data.column import read_column
from bgam.design.data.frames import Frame
from bgam.design.smooths.margin import Choice
from bgam.design.smooths.sizes import FreeBasis
from bgam.errors import BgamError, unknown
from bgam.families.links import LINKS
from bgam.families.unobserved import Unobserved
from bgam.priors import Prior
from bgam.specification import Specification
from bgam.specify import unsized
from bgam.threads import quietly

# No likelihood is at hand to size a basis by. So from each of these numbers of rows, a curve whose
# k is left out gets twice as many functions, and from the last a surface's margins get more too.
LARGER, MARGIN_STEP = (150, 1500), 1.6


def predictor(
    name: str,
    formula: str,
    data: Any,
    *,
    scale: float = 1.0,
    knots: Mapping[str, Any] | None = None,
    priors: Mapping[str, Prior] | None = None,
    select: bool = False,
    latent: Mapping[str, Any] | None = None,
) -> Any:
    """Add a linear predictor, with its coefficients and their priors, to the open ``pm.Model``.

    Parameters
    ----------
    name
        The variable's name, with which those of its parts start: ``eta_beta``, ``eta_tau``.
    formula
        A right-hand side, such as ``"s(age) + sex + (1 | site)"``.
    data
        A pandas or Polars frame, with no missing value in the columns that are used.
    scale
        The size of a large effect, which sets the default priors. 1 suits a logarithm or a logit.
        The predictor's average has a normal prior about zero, with an SD of ten times this.
    knots, priors, select
        As in `Model`.
    latent
        By column, a PyMC vector to use in its place in linear terms and smooths of one variable.
        The column itself places the knots, and may have gaps.

    Returns
    -------
    TensorVariable
        One value for each row of `data`, in its order.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     eta = bgam.predictor("eta", "s(age) + sex", data)
    ...     shape = pm.HalfNormal("shape", 2)
    ...     pm.Weibull("time", alpha=shape, beta=pm.math.exp(eta), observed=data["time"])
    """
    import pymc as pm

    from bgam.engines.pymc.definition import add_predictors

    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise BgamError("bgam.predictor adds to a PyMC model. Call it inside 'with pm.Model():'.")
    if not isinstance(name, str) or not name or set(name) & set("/`"):
        raise BgamError(f"name must be text without '/' or '`', such as 'eta'; got {name!r}.")
    if model.name_for(name) in model.named_vars:
        raise BgamError(f"The model has a variable {name!r} already. Choose another name.")
    if read_finite("scale", scale) <= 0:
        raise BgamError(f"scale is the size of a large effect, so it is positive; got {scale!r}.")
    if not isinstance(latent, Mapping | None):
        raise BgamError(f"latent must be a dict from columns to PyMC variables, not {latent!r}.")
    frame, latent = Frame(data), dict(latent or {})
    label = name
    while label in frame.names:
        label += "_"
    columns = {column: _filled(column, frame) for column in latent}
    data = _with_columns(data, {label: np.zeros(len(frame.index)), **columns})
    family = Unobserved(LINKS["identity"], float(scale))
    formula = f"{label if label.isidentifier() else f'`{label}`'} ~ {_right_side(formula)}"
    spec = _sized(*unsized(formula, data, family, knots=knots, priors=priors, select=select))
    tensors = {column: _tensor(column, x, spec) for column, x in latent.items()}
    return add_predictors(spec, {"mu": name}, f"{name}_", tensors)[1]["mu"]


def _right_side(formula: Any) -> str:
    if not isinstance(formula, str):
        raise BgamError(f"The formula must be a string such as 's(x) + g'; got {formula!r}.")
    left, tilde, right = formula.partition("~")
    if not tilde or set(left) & set("(`'\""):
        return formula
    if left.strip():
        raise BgamError(
            f"bgam.predictor takes a right-hand side alone, here {right.strip()!r}. The response "
            "goes in the PyMC likelihood, as observed=."
        )
    return right.strip()


def _sized(spec: Specification, bases: list[FreeBasis], plan: Plan) -> Specification:
    design = spec.design
    if design.dropped_rows:
        counts = ", ".join(f"{name!r} lacks {count:,}" for name, count in design.dropped.items())
        raise BgamError(
            f"The predictor's rows must line up with yours, so none can be dropped, and {counts}. "
            "Drop those rows from the data and the response, or model the gaps with latent=."
        )
    steps = sum(len(design.data) >= rows for rows in LARGER)
    choices = {
        basis.place: Choice(MARGIN_STEP ** (steps - 1) if basis.is_margin else 2.0**steps)
        for basis in bases
        if steps > basis.is_margin and basis.terms[0].grouping is None
    }
    with quietly():  # The first design has given every warning.
        return replace(spec, design=plan(choices)[0]) if choices else spec


def _filled(name: str, frame: Frame) -> np.ndarray:
    """Return a latent column with its gaps filled from its own distribution, for the knots."""
    series = frame.read(name)
    column = read_column(name, series.dropna())
    if column.kind != "numeric" or column.entries or series.nunique() < 2:
        raise BgamError(
            f"Column {name!r} is in latent=, so it must hold numbers, one a row and at least two "
            "different: the measurements, or rough guesses, by which the knots are placed."
        )
    values = series.to_numpy(float, na_value=np.nan, copy=True)
    gaps = np.isnan(values)
    shares = (np.random.default_rng(0).permutation(gaps.sum()) + 0.5) / max(gaps.sum(), 1)
    values[gaps] = np.quantile(values[~gaps], shares)
    return values


def _with_columns(data: Any, columns: dict[str, np.ndarray]) -> Any:
    if isinstance(data, Mapping):
        return {**data, **columns}
    return (
        data.assign(**columns) if isinstance(data, pd.DataFrame) else data.with_columns(**columns)
    )


def _tensor(name: str, value: Any, spec: Specification) -> Any:
    import pymc as pm
    import pytensor.tensor as pt

    design = spec.design
    read = {column for term in design.terms for column in term.columns}
    if name not in read.union(design.offset_columns()):
        raise unknown("covariate of the formula in latent=,", name, sorted(read))
    if design.columns[name].levels is not None:
        raise BgamError(f"The formula uses {name!r} as a factor, so it cannot be in latent=.")
    tensor, rows = pt.as_tensor(value), len(design.data)
    shape = tuple(pm.draw(tensor.shape, mode="FAST_COMPILE").tolist())
    if shape != (rows,):
        raise BgamError(
            f"latent[{name!r}] needs one value for each of the {rows:,} rows, and has the shape "
            f"{shape}. For one value a subject, index it by each row's subject."
        )
    return pt.specify_shape(tensor.astype("float64"), rows)
