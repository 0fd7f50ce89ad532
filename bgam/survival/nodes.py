"""A model of the hazard, written as one of counts at the nodes of its integral.

A row's log-likelihood is ``event * eta(stop) - sum(weight * exp(eta(node)))``, which is that of
Poisson counts at its nodes. The two specifications have the same coefficients, hyperparameters and
priors, so a posterior of one is a posterior of the other. Only what builds a `LatentModel` sees the
nodes. A search can do without them if the rows share their courses, and is then far quicker.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.design.clock import Nodes
from bgam.design.data.covariate import Numeric
from bgam.design.data.table import Table
from bgam.design.design import Design
from bgam.design.repeated import Repeated
from bgam.families.base import Extras
from bgam.families.poisson import Poisson
from bgam.families.response import Response, Rows
from bgam.formula.nodes import Node
from bgam.frequencies import Frequencies
from bgam.posterior import Posterior
from bgam.specification import Specification
from bgam.survival.courses import are_shared
from bgam.survival.likelihood import SummedLikelihood
from bgam.symbolic import Value

_OFFSET = "offset at the node"


@dataclass(frozen=True, eq=False, kw_only=True)
class _NodeDesign(Design):
    """The terms of the `whole` model at its nodes. It has a table, but no data of its own."""

    whole: Specification

    @cached_property
    def nodes(self) -> Nodes:
        return nodes_of(self.whole)

    @cached_property
    def _running(self) -> Table:
        design = self.whole.design
        assert design.clock is not None
        return design.clock.table(design.table, self.nodes, design.columns)

    @cached_property
    @override
    def table(self) -> Table:
        design, table = self.whole.design, self._running
        offset = {_OFFSET: design.offset(table)}
        return _at_one_time(design, replace(table, numbers=table.numbers | offset))

    @cached_property
    @override
    def training(self) -> tuple[Any, ...]:
        design, found = self.whole.design, list[Any]()
        for number, (term, values) in enumerate(zip(design.terms, design.training, strict=True)):
            if number in design.moving:
                found.append(term.values(self._running))
            else:
                repeated = Repeated(values, self.nodes.rows)
                found.append(np.asarray(repeated) if term.grouping else repeated)
        return tuple(found)


class _RowDesign(_NodeDesign):
    """The same with one node for each row, at its stop."""

    @cached_property
    @override
    def nodes(self) -> Nodes:
        response = self.whole.response
        rows = np.arange(len(response.y))
        return Nodes(rows, response.y, response.y - response.starts, rows, rows)

    @cached_property
    @override
    def training(self) -> tuple[Any, ...]:
        return self.whole.design.training


@dataclass(frozen=True, eq=False, kw_only=True)
class _NodeResponse(Response):
    """The events at the nodes.

    Attributes
    ----------
    exposure
        The rule's weights.
    counts
        The row's case weight at its last node, and else zero. Priors are learned from these.
    level
        The log of the crude rate.
    """

    exposure: Floats
    counts: Floats
    level: float

    @property
    @override
    def rows(self) -> Rows:
        return Rows(self.y, self.weights, exposure=self.exposure)


@dataclass(frozen=True)
class _NodeCounts(Poisson):
    """The terms of a hazard's log-likelihood, node by node."""

    name = "hazard"

    @override
    def start(self, response: Any) -> Floats:
        return np.full(len(response.y), response.level)

    @override
    def frequencies(self, response: Any) -> Frequencies:
        return Frequencies(response.counts)

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return rows.y * eta - rows.exposure * sym.exp(eta)

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> None:  # type: ignore[override]
        # The time at risk ends at the event, so the information is the observed one.
        return None

    @override
    def deviance(self, rows: Rows, eta: Floats, p: Extras) -> Floats:
        # No saturated model exists, so there is no null deviance to search for.
        return np.zeros(1)


class _NodeSpecification(Specification):
    """A model whose design is a `_NodeDesign`."""

    @property
    @override
    def observed(self) -> Specification:
        """Invert `at_nodes`, keeping any change of the priors, the terms' too."""
        assert isinstance(self.design, _NodeDesign)
        whole = self.design.whole
        design = replace(whole.design, terms=self.design.terms)
        vars(design).update(table=whole.design.table, training=whole.design.training)
        return _as(Specification, self, design=design, family=whole.family, response=whole.response)


class _RowSpecification(_NodeSpecification):
    """A model whose design is a `_RowDesign`, so that only its likelihood knows the integral."""

    likelihood = SummedLikelihood


def _as(kind: type[Specification], spec: Specification, **changes: Any) -> Specification:
    return kind(**{field.name: getattr(spec, field.name) for field in fields(spec)} | changes)


def nodes_of(spec: Specification) -> Nodes:
    """Return the nodes of a hazard's own rows."""
    assert spec.design.clock is not None
    return spec.design.clock.nodes(spec.response.starts, spec.response.y)


def at_nodes(spec: Specification) -> Specification:
    """Return the model with a separate density for each row: for all but a hazard, itself."""
    return _restated(spec, _NodeSpecification, _NodeDesign) if spec.design.clock else spec


def for_pilots(spec: Specification) -> Specification:
    """Return the quickest model for Laplace's approximation."""
    return _restated(spec, _RowSpecification, _RowDesign) if are_shared(spec) else at_nodes(spec)


def for_empirical_bayes(spec: Specification) -> Specification:
    """Return the quickest model in which the frailties, if any, can be integrated out."""
    return (at_nodes if any(term.grouping for term in spec.design.terms) else for_pilots)(spec)


def _restated(
    spec: Specification, kind: type[Specification], placed: type[_NodeDesign]
) -> Specification:
    own = {field.name: getattr(spec.design, field.name) for field in fields(Design)}
    offsets = {"mu": (Numeric(_OFFSET, Node("name", _OFFSET)),)}
    own |= {"data": pd.DataFrame(), "offsets": offsets, "clock": None}
    design, whole = placed(**own, whole=spec), spec.response
    nodes = design.nodes
    events, counts = np.zeros((2, len(nodes.rows)))
    events[nodes.lasts], counts[nodes.lasts] = whole.events, whole.weights
    response = _NodeResponse(
        whole.label,
        events,
        whole.weights[nodes.rows],
        np.ones(len(events)),
        None,
        None,
        exposure=nodes.weights,
        counts=counts,
        level=float(spec.family.start(whole)[0]),
    )
    family = _NodeCounts(spec.family.link)
    return _as(kind, spec, design=design, family=family, response=response)


def timeless(spec: Specification) -> Specification:
    """Return the model for a search of its residuals along the terms' covariates."""
    if spec.design.clock is None:
        return spec
    design = spec.design.timed_by(spec.design.clock)
    vars(design)["table"] = _at_one_time(design, design.table)
    return replace(spec, design=design)


def _at_one_time(design: Design, table: Table) -> Table:
    """Hide the time, along which residuals have a pattern that means nothing.

    An event ends its row, and sits at one node while the time at risk is spread over the others.
    """
    assert design.clock is not None
    still = {design.clock.column: np.full(len(table), design.clock.last)}
    return replace(table, numbers=table.numbers | still)


def for_rows(posterior: Posterior, spec: Specification) -> Posterior:
    """Restate the criteria of a fit `at_nodes` for the model's own rows."""
    if spec.design.clock is None or (normal := posterior.normal) is None:
        return posterior
    deviance, df = -2 * normal.criteria["loglik"], normal.criteria["df"]
    own = {"deviance": deviance, "bic": deviance + df * float(np.log(spec.counts.sum()))}
    return replace(normal, criteria={**normal.criteria, **own})
