"""The left side of a formula."""

from dataclasses import dataclass

import numpy as np

from bgam.arrays import Floats
from bgam.design.data.covariate import Factor, Numeric, columns_read
from bgam.design.data.expression import TRUTH
from bgam.design.data.table import Table
from bgam.design.data.variables import Variables
from bgam.errors import listing
from bgam.families.response import RawResponse
from bgam.formula.arguments import bind
from bgam.formula.nodes import Node, call, constant

_STATUSES = ("left", "none", "right")


@dataclass(frozen=True, eq=False)
class Outcome:
    """The frozen left side: a variable, with failures for ``cbind`` or a censoring status."""

    label: str
    variable: Numeric | Factor
    failures: Numeric | None = None
    status: Factor | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_read((self.variable, self.failures, self.status))

    @property
    def trials(self) -> Numeric | None:
        """Successes plus failures. For ``cbind(k, n - k)`` it reads `n` alone."""
        if self.failures is None:
            return None
        successes, failures = self.variable.expression, self.failures.expression
        parts = [*failures.args] if failures.function == "+" else [failures]
        if call("-", successes) in parts:
            parts.remove(call("-", successes))
        else:
            parts.append(successes)
        return Numeric(f"the trials of {self.label}", call("+", *parts or [constant(0.0)]))

    def read(self, table: Table, weights: str | None) -> RawResponse:
        """Evaluate it, with NaN in rows that lack a value."""
        factor = self.variable if isinstance(self.variable, Factor) else None
        return RawResponse(
            label=self.label,
            values=_values(self.variable, table),
            levels=factor.levels if factor else None,
            ordered=factor.ordered if factor else False,
            failures=self.failures.values(table) if self.failures else None,
            status=_values(self.status, table) - 1 if self.status else None,
            weights=None if weights is None else table.numbers[weights],
            index=table.index,
        )


def read_outcome(node: Node, variables: Variables) -> Outcome:
    """Read ``y``, an expression, ``cbind(successes, failures)`` or ``censored(y, status)``."""
    outcome = _outcome(node, variables)
    if not outcome.columns:
        raise node.error("The response must come from a column of the data.")
    return outcome


def _outcome(node: Node, variables: Variables) -> Outcome:
    if node.function == "+":
        raise node.error(
            f"A model has one response. For a sum or difference write I({node.label})."
        )
    if node.function == "|":
        raise node.error(
            "The response takes no '|'. Write cbind(successes, failures) for trials and "
            "censored(y, status) for censoring, or pass weights= to the model."
        )
    if node.function == "cbind":
        successes, failures = map(variables.numeric, bind(node, 2)[0])
        return Outcome(node.label, successes, failures=failures)
    if node.function == "censored":
        y, flags = bind(node, 2)[0]
        status = variables.factor(flags)
        if odd := [level for level in status.levels if level not in _STATUSES]:
            raise flags.error(
                f"The status must be 'left', 'none' or 'right'; {flags.label} holds {listing(odd)}."
                ' Recode it, for instance by ifelse(event == 1, "none", "right").'
            )
        status = Factor(status.label, status.expression, _STATUSES)
        # Curves and replicates are of y itself, so axes and ArviZ variables take its name.
        return Outcome(y.label, variables.numeric(y), status=status)
    variables.sample.refuse_misread(node)
    variable = variables.read(node)
    if isinstance(variable, Factor) and variable.levels in (TRUTH[:1], TRUTH[1:]):
        variable = Factor(variable.label, variable.expression, TRUTH)
    return Outcome(node.label, variable)


def _values(variable: Numeric | Factor, table: Table) -> Floats:
    if isinstance(variable, Numeric):
        return variable.values(table)
    codes = variable.codes(table)
    return np.where(codes < 0, np.nan, codes)
