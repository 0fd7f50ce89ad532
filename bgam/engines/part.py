"""The terms of a formula as one part of a PyMC model, and the draws of a model with such parts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bgam.design.terms.term import Term
from bgam.engines.names import variable_name
from bgam.errors import Problem
from bgam.specification import Specification

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, kw_only=True)
class Part:
    """Some linear predictors that share a vector of coefficients, and their variables' names.

    Attributes
    ----------
    prefix
        What the names of its other variables, and of its dimensions, start with.
    etas
        The predictor of the design that each variable holds, by the variable's name.
    latent
        The columns for which the model has variables of its own.
    variables
        The names of all that it added to the model.
    """

    spec: Specification
    prefix: str
    etas: dict[str, str]
    latent: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()

    @property
    def beta(self) -> str:
        """The name of the coefficients."""
        return f"{self.prefix}beta"

    @property
    def hyper(self) -> dict[str, str]:
        """The name of each of the terms' hyperparameters, by key."""
        own = (p for p in self.spec.parameters if p.key in self.spec.term_keys)
        return {p.key: self.prefix + variable_name(p.name, p.label) for p in own}

    def standard(self, term: Term) -> str:
        """Name the standard variates behind a penalised term."""
        return self.prefix + variable_name("z", term.label)

    def keyed(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """Take the terms' hyperparameters, by key, from values by the variables' names."""
        return {**self.spec.fixed, **{key: named[name] for key, name in self.hyper.items()}}

    @property
    def linear(self) -> dict[str, str]:
        """Those of `etas` that the coefficients alone determine."""
        if self.latent:
            return {}
        return {name: p for name, p in self.etas.items() if not (self.spec.latent and p == "mu")}


@dataclass(frozen=True, eq=False, kw_only=True)
class JointDraws:
    """The draws of a PyMC model. `tree` may lack the parts' `linear` predictors.

    The other fields are as in a `Posterior`.
    """

    parts: tuple[Part, ...]
    tree: "xr.DataTree" = None  # type: ignore[assignment]  # It is saved apart.
    convergence: Mapping[str, float]
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
