"""A PyMC model cut in two: the terms of its formulas, and everything that the user wrote."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import MixtureRV
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph import ancestors, graph_inputs, vectorize_graph
from pytensor.graph.basic import clone_get_equiv
from pytensor.tensor.random.type import RandomType

from bgam.arrays import Floats
from bgam.engines.pymc.marks import Marked, parts_in
from bgam.engines.shapes import Signed
from bgam.errors import BgamError, listing

# Deterministics are computed for about this many numbers at a time, and at most so many draws.
BATCH, MOST_DRAWS = 2_000_000, 50
# A latent variable of this size is taken to have a value for each row or subject.
MANY_ROWS = 30


class Unknown(NamedTuple):
    """One of the user's free variables, with its start on PyMC's unconstrained scale.

    It `is_latent` if it holds the true values of a covariate, row by row.
    """

    name: str
    value: Any
    start: Floats
    is_latent: bool


class Graph:
    """The user's part of a model, as a function of the terms' outputs and the user's unknowns.

    Attributes
    ----------
    parts
        Every formula in the model.
    own
        Those whose prior bgam knows in full. The variables of any other are among `unknowns`.
    inputs
        The variables of `own` that the `log_density` reads, each as a symbol, by name. That of
        the coefficients holds a shape's normal variables.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model, found = model, parts_in(model)
        if discrete := [model.values_to_rvs[value].name for value in model.discrete_value_vars]:
            raise BgamError(
                f"NUTS cannot sample discrete unknowns, and this model has {listing(discrete)}. "
                "Sum them out, as pm.Mixture does, leave out rows whose discrete response is "
                "missing, or use pm.sample."
            )
        self.parts = [each.part for each in found]
        found = [each for each in found if each.intact and not self._is_entangled(each)]
        self.own = [each.intact for each in found if each.intact]
        taken = {name for each in found for name in each.free}
        self._free = [rv for rv in model.free_RVs if rv.name not in taken]
        start = model.initial_point(random_seed=0) if self._free else {}
        values = (model.rvs_to_values[rv] for rv in self._free)
        behind = [model[name] for part in self.parts if part.latent for name in part.etas]
        latent = set(
            ancestors(behind, blockers=[*model.basic_RVs, *(model[p.beta] for p in self.parts)])
        )
        self.unknowns = [
            Unknown(rv.name, value, x, rv in latent and x.size >= MANY_ROWS)
            for rv, value in zip(self._free, values, strict=True)
            for x in [start[value.name]]
        ]
        names = [name for p in self.own for name in (*p.linear, p.beta, *p.hyper.values())]
        symbols = {name: model[name].type(name) for name in names}
        self.factors = self._factors(self._bent(symbols))
        self.log_density = pt.add(0.0, *(factor.sum() for factor in self.factors.values()))
        read = set(ancestors([self.log_density]))
        self.inputs = {name: symbol for name, symbol in symbols.items() if symbol in read}

    @property
    def has_mixture(self) -> bool:
        """Whether a mixture has components that could trade rows, as a point mass cannot."""
        nodes = (variable.owner for variable in ancestors(self.model.basic_RVs))
        return any(
            not any(x.owner and isinstance(x.owner.op, DiracDeltaRV) for x in node.inputs)
            for node in nodes
            if node and isinstance(node.op, MixtureRV)
        )

    def _bent(self, symbols: Mapping[str, Any]) -> dict[str, Any]:
        """Leave to PyTensor what is not linear in a shape's normal variables."""
        cuts = dict(symbols)
        for part in (part for part in self.own if part.spec.shaped):
            signed, beta = Signed(part.spec), symbols[part.beta]
            cuts = {name: symbol for name, symbol in cuts.items() if name not in part.linear}
            cuts[part.beta] = beta[signed.index].set(signed.of(beta[signed.index], pt))
        return cuts

    def _is_entangled(self, each: Marked) -> bool:
        """Tell whether the user's density reads the variables that the coefficients are made of."""
        model, part = self.model, each.part
        ends = [model[name] for name in (part.beta, *part.hyper.values())]
        inner = {model[name] for name in each.free}
        users = [v for v in (*model.basic_RVs, *model.potentials) if v not in inner]
        return bool(inner.difference(ends) & set(ancestors(users, blockers=ends)))

    def _cut(
        self, variables: Iterable[Any], symbols: Mapping[str, Any]
    ) -> tuple[list[Any], dict[Any, Any], dict[Any, Any]]:
        """Put symbols in the place of some variables; give the values and transforms to match."""
        model, rvs = self.model, [*self._free, *self.model.observed_RVs]
        replacements = {model[name]: symbol for name, symbol in symbols.items()}
        # One copy of the whole graph keeps each random variable the same wherever it is read.
        wanted = [*rvs, *variables]
        copies = clone_get_equiv(list(replacements), wanted, False, False, memo=replacements)
        cut = [copies[variable] for variable in wanted]
        pairs = list(zip(rvs, cut, strict=False))
        values = {new: model.rvs_to_values[old] for old, new in pairs}
        transforms = {new: model.rvs_to_transforms[old] for old, new in pairs}
        return cut[len(rvs) :], values, transforms

    def _factors(self, symbols: Mapping[str, Any]) -> dict[str, Any]:
        """Return the log density of each of the user's variables and potentials, by name."""
        potentials, values, transforms = self._cut(self.model.potentials, symbols)
        maps = {"rvs_to_values": values, "rvs_to_transforms": transforms}
        factors = transformed_conditional_logp(list(values), **maps) if values else []
        factors += replace_rvs_by_values(potentials, **maps)
        named = [*self._free, *self.model.observed_RVs, *self.model.potentials]
        return {variable.name: factor for variable, factor in zip(named, factors, strict=True)}

    def impossible(self, values: Mapping[Any, Floats]) -> list[str]:
        """Name the variables whose density is not finite, given `inputs` and `unknowns`."""
        with self.model, np.errstate(all="ignore"):
            factors = pm.compile(
                list(values), list(self.factors.values()), mode="FAST_COMPILE", **_LOOSE
            )(*values.values())
        return [n for n, f in zip(self.factors, factors, strict=True) if not np.isfinite(f).all()]

    def draws(
        self, known: Mapping[str, Floats], unknowns: list[Floats], seed: int
    ) -> dict[str, Floats]:
        """Return the user's variables and the deterministics, given draws of what `own` has.

        Linear predictors are left out, being large and quickly made from the coefficients.
        """
        model, skipped = self.model, {name for part in self.own for name in part.linear}
        named = [v for v in model.deterministics if v.name not in skipped | known.keys()]
        if not (wanted := [*self._free, *named]):
            return {}
        symbols = {name: model[name].type(name) for name in known}
        outputs, values, transforms = self._cut(wanted, symbols)
        outputs = replace_rvs_by_values(outputs, rvs_to_values=values, rvs_to_transforms=transforms)
        inputs = [*symbols.values(), *(unknown.value for unknown in self.unknowns)]
        stacks = {x: pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in inputs}
        # All draws pass through NumPy at once, which is quicker than compiling anything.
        outputs = vectorize_graph(outputs, stacks)
        with model:
            function = pm.compile(
                list(stacks.values()), outputs, random_seed=seed, mode="FAST_COMPILE", **_LOOSE
            )
        arrays = [*known.values(), *unknowns]
        rows = sum(len(part.spec.design.data) for part in self.parts)
        total, step = len(arrays[0]), int(np.clip(BATCH // rows, 1, MOST_DRAWS))
        if any(isinstance(x.type, RandomType) for x in graph_inputs(outputs)):
            step = 1  # or the draws of a batch could share a deterministic's random numbers
        results: list[Floats] = []
        for start in range(0, total, step):
            with np.errstate(all="ignore"):
                batch = function(*(array[start : start + step] for array in arrays))
            results = results or [
                np.empty((total, *x.shape[x.ndim - v.ndim :]), x.dtype)
                for v, x in zip(wanted, batch, strict=True)
            ]
            for result, x in zip(results, batch, strict=True):
                result[start : start + step] = x
        return {variable.name: x for variable, x in zip(wanted, results, strict=True)}


_LOOSE: dict[str, Any] = {"on_unused_input": "ignore", "allow_input_downcast": True}
