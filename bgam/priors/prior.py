"""The priors that users write."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arguments import choice
from bgam.arrays import Floats
from bgam.errors import BgamError, listing, unknown
from bgam.priors.distributions import DISTRIBUTIONS, Law
from bgam.symbolic import Value

# Below this, the difference of two probabilities has too few digits to normalise a density.
LEAST_MASS = 1e-9


def _number(name: str, key: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise BgamError(f"Prior {name!r} needs one number for {key}, not {value!r}.")
    bound = key in ("lower", "upper")
    if math.isnan(value) or (math.isinf(value) and not (bound and name == "TruncatedNormal")):
        raise BgamError(f"Prior {name!r} needs a finite {key}, not {value}.")
    location = key == "mu" and "mu" in DISTRIBUTIONS[name].defaults if name != "LKJCorr" else False
    if float(value) <= 0 and not (bound or location or (name, key) == ("Cauchy", "alpha")):
        raise BgamError(f"Prior {name!r} needs a positive {key}, not {value}.")
    return float(value)


def _parameters(name: str, given: Mapping[str, Any]) -> dict[str, float]:
    """Check the parameters and put them in the distribution's usual spelling."""
    known = DISTRIBUTIONS.get(name)
    defaults, spellings = (known.defaults, known.spellings) if known else ({"eta": 1.0}, {})
    valid = dict.fromkeys([*defaults, *(key for keys in spellings for key in keys)])
    for key in given:
        if key not in valid:
            raise unknown(f"parameter of the {name} prior", key, valid)
    values = {key: _number(name, key, value) for key, value in given.items() if value is not None}

    for keys, convert in spellings.items():
        if values.keys() >= set(keys):
            usual = convert(*(values[key] for key in keys))
            if values.keys().isdisjoint(usual):
                if min(usual.values()) <= 0:
                    asked = " and ".join(f"{key}={values[key]:g}" for key in keys)
                    raise BgamError(f"No {name} distribution has {asked}. Give {listing(usual)}.")
                values = {key: values[key] for key in values if key not in keys} | usual

    complete = {key: values.get(key, default) for key, default in defaults.items()}
    if None in complete.values() or values.keys() - defaults.keys():
        others = "".join(f"; it also takes {' with '.join(keys)} instead" for keys in spellings)
        raise BgamError(
            f"Prior {name!r} takes {listing(defaults)}{others}. "
            f"It was given {listing(given) or 'no parameter'}."
        )
    return {key: value for key, value in complete.items() if value is not None}


@dataclass(frozen=True, init=False, repr=False)
class Prior:
    """A prior distribution, with PyMC's names for it and for its parameters.

    On a bounded quantity the distribution is cut to the bounds, so a ``Normal`` on a standard
    deviation is half-normal. A ``Beta`` is stretched over them instead, if both are finite.

    Parameters
    ----------
    name
        ``"Normal"``, ``"HalfNormal"``, ``"TruncatedNormal"``, ``"StudentT"``,
        ``"HalfStudentT"``, ``"Cauchy"``, ``"HalfCauchy"``, ``"Laplace"``, ``"Logistic"``,
        ``"Exponential"``, ``"Gamma"``, ``"InverseGamma"``, ``"LogNormal"``, ``"Weibull"``,
        ``"Uniform"``, ``"Beta"``, or ``"LKJCorr"`` (also ``"LKJ"``) for a correlation matrix.
    on
        For a standard deviation: ``"sd"``, or ``"precision"`` for its inverse square.
    **parameters
        One number each.

    Examples
    --------
    >>> Prior("HalfNormal", sigma=2)
    Prior('HalfNormal', sigma=2.0)
    >>> print(Prior("Gamma", alpha=1, beta=0.005, on="precision"))
    Gamma(alpha=1, beta=0.005) on the precision
    """

    name: str
    on: str
    parameters: dict[str, float]

    def __init__(self, name: str, *, on: str = "sd", **parameters: float) -> None:
        names = [*DISTRIBUTIONS, "LKJCorr", "LKJ"]
        choice("prior distribution", name, names)
        name = "LKJCorr" if name == "LKJ" else name
        scales = ("sd",) if name == "LKJCorr" else ("sd", "precision")
        choice(f"on= of the {name} prior", on, scales)
        values = _parameters(name, parameters)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "on", on)
        object.__setattr__(self, "parameters", values)
        if "lower" in values and values["lower"] >= values["upper"]:
            raise BgamError(f"The prior {self} needs lower below upper.")
        if name == "TruncatedNormal" and self.law.mass < LEAST_MASS:
            raise BgamError(
                f"The prior {self} has almost no mass between its bounds. "
                "Move mu nearer to them or increase sigma."
            )

    def __hash__(self) -> int:
        return hash((self.name, self.on, frozenset(self.parameters.items())))

    def __str__(self) -> str:
        shown = [f"{key}={x:.4g}" for key, x in self.parameters.items() if math.isfinite(x)]
        scale = " on the precision" if self.on == "precision" else ""
        return f"{self.name}({', '.join(shown)}){scale}"

    def __repr__(self) -> str:
        shown = [f", {key}={x!r}" for key, x in self.parameters.items() if math.isfinite(x)]
        scale = ", on='precision'" if self.on == "precision" else ""
        return f"Prior({self.name!r}{''.join(shown)}{scale})"

    @property
    def law(self) -> Law:
        """The distribution as a shifted, scaled and cut standard shape."""
        if self.name == "LKJCorr":
            raise BgamError(
                f"{self} is a prior for a correlation matrix. For one number use another "
                "distribution, such as Normal, HalfNormal or Beta."
            )
        return DISTRIBUTIONS[self.name].law(**self.parameters)

    @property
    def support(self) -> tuple[float, float]:
        """The least and the greatest value that the distribution allows."""
        return (-1.0, 1.0) if self.name == "LKJCorr" else (self.law.lower, self.law.upper)

    @property
    def moments(self) -> tuple[float, float]:
        """The median and half the central 68% interval: a normal's mean and SD, always finite."""
        low, middle, high = self.quantile(special.ndtr([-1.0, 0.0, 1.0]))
        return float(middle), float(high - low) / 2

    def log_density(self, x: Value) -> Value:
        """Return the normalised log density, which is ``-inf`` outside the support."""
        law = self.law
        x = x if isinstance(x, sym.Expr) else np.asarray(x, np.float64)
        with np.errstate(all="ignore"):
            density = law.log_density(x)
        if law.lower > -math.inf:
            density = sym.where(sym.less(x, law.lower), -math.inf, density)
        if law.upper < math.inf:
            density = sym.where(sym.less(law.upper, x), -math.inf, density)
        return density

    def quantile(self, q: Any) -> Any:
        """Return the values below which the prior has probability `q`."""
        return self.law.quantile(q)

    def draw(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        """Draw from the distribution."""
        return self.quantile(rng.random(size))

    def to_pymc(self, name: str, **kwargs: Any) -> Any:
        """Add the distribution to the current PyMC model as a variable."""
        import pymc as pm

        finite = {key: x for key, x in self.parameters.items() if math.isfinite(x)}
        return getattr(pm, self.name)(name, **finite, **kwargs)
