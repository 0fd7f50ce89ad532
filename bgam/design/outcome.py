"""The left side of a formula."""

from dataclasses import dataclass, replace

import numpy as np

from bgam.arrays import Floats
from bgam.design.data.covariate import Factor, Numeric, columns_read
from bgam.design.data.expression import TRUTH
from bgam.design.data.table import Table
from bgam.design.data.variables import Variables
from bgam.errors import listing, unknown
from bgam.families.response import INTERVAL, RawResponse
from bgam.formula.arguments import bind
from bgam.formula.nodes import Node, call, constant

_STATUSES = ("left", "none", "right", "interval")
# A time of zero becomes these shares of the smallest other time: with an event, and without.
_ZERO = (0.5, 1e-3)


@dataclass(frozen=True, eq=False)
class Outcome:
    """The frozen left side: a variable, with failures for ``cbind``, or with its censoring.

    Attributes
    ----------
    status, upper
        Of ``censored()``.
    event, entry
        Of ``Surv()``: 1 or 0, and the start.
    least
        The smallest positive time of ``Surv()``.
    """

    label: str
    variable: Numeric | Factor
    failures: Numeric | None = None
    status: Factor | None = None
    upper: Numeric | None = None
    event: Numeric | None = None
    entry: Numeric | None = None
    least: float = 0.0

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        parts = self.variable, self.failures, self.status, self.upper, self.event, self.entry
        return columns_read(parts)

    @property
    def time(self) -> str | None:
        """The column that holds the variable, if one does. ``Surv()`` makes one if need be."""
        node = self.variable.expression
        return node.value if node.kind == "name" else self.label if self.event else None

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
        raw = RawResponse(
            label=self.label,
            values=_values(self.variable, table),
            levels=factor.levels if factor else None,
            ordered=factor.ordered if factor else False,
            failures=self.failures.values(table) if self.failures else None,
            status=_values(self.status, table) - 1 if self.status else None,
            weights=None if weights is None else table.numbers[weights],
            index=table.index,
        )
        if self.upper:
            between, upper = raw.status == INTERVAL, self.upper.values(table)
            raw.refuse(
                between & (upper <= raw.values),
                f"an interval needs a finite {self.upper.label} above its {self.label}",
                "Give an exact value the status 'none', and one with no upper limit 'right'.",
            )
            raw = replace(raw, upper=np.where(between, upper, raw.values))
        return self._timed(raw, self.event.values(table), table) if self.event else raw

    def _timed(self, raw: RawResponse, event: Floats, table: Table) -> RawResponse:
        times, entry = raw.values, self.entry.values(table) if self.entry else None
        read = self.event.columns if self.event else ()
        for each in (times, times if entry is None else entry):
            raw.refuse(each < 0, "a time cannot be negative", "Count from the origin.", each)
        if entry is not None:
            raw.refuse(
                entry >= times,
                "each start must come before its stop",
                "A row with no time at risk tells nothing: drop it, or correct its times.",
                entry,
            )
        raw.refuse(
            (event != 0) & (event != 1) & ~np.isnan(event),
            "the event must be coded as in the model's data",
            "Recode it.",
            next((table.numbers[name] for name in read if name in table.numbers), event),
        )
        times = np.where(times == 0, self.least * np.where(event == 1, *_ZERO), times)
        return replace(raw, values=times, status=1 - event, entry=entry, timed=True)


def by_position(node: Node) -> Node:
    """Write the named arguments of ``Surv()`` in their places, where they count as columns."""
    if node.function != "Surv" or not node.keywords:
        return node
    named = node.keywords
    kind = named.pop("type", constant("right"))
    if kind not in (constant("right"), constant("counting")):
        raise kind.error(
            "Surv() takes right censoring only. For left or interval censoring write "
            "censored(y, status, upper), with family='weibull', 'lognormal' or 'gamma'."
        )
    names = ("time", "time2", "event")
    for name in set(named) - set(names):
        raise node.error(str(unknown("argument of Surv()", name, (*names, "type"))))
    unnamed = iter(node.positional)
    args = [named[name] if name in named else next(unnamed, None) for name in names]
    return replace(node, args=(*filter(None, args), *unnamed))


def read_outcome(node: Node, variables: Variables) -> Outcome:
    """Read ``y``, an expression, ``cbind()``, ``censored()`` or ``Surv()``."""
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
    if node.function == "Surv":
        return _survival(node, variables)
    if node.function == "censored":
        y, flags, *limit = bind(node, 3 if len(node.positional) > 2 else 2)[0]
        status = variables.factor(flags)
        if odd := [level for level in status.levels if level not in _STATUSES]:
            raise flags.error(
                f"The status must be 'left', 'none', 'right' or 'interval'; {flags.label} holds "
                f"{listing(odd)}. Recode it, or for an event indicator write Surv(time, event)."
            )
        if "interval" in status.levels and not limit:
            raise node.error("An interval needs its upper end: write censored(y, status, upper).")
        upper = variables.numeric(limit[0]) if limit else None
        status = Factor(status.label, status.expression, _STATUSES)
        # Curves and replicates are of y itself, so axes and ArviZ variables take its name.
        return Outcome(y.label, variables.numeric(y), status=status, upper=upper)
    variables.sample.refuse_misread(node)
    variable = variables.read(node)
    if isinstance(variable, Factor) and variable.levels in (TRUTH[:1], TRUTH[1:]):
        variable = Factor(variable.label, variable.expression, TRUTH)
    return Outcome(node.label, variable)


def _survival(node: Node, variables: Variables) -> Outcome:
    """Read ``Surv()``, and leave its time, with no zeros, as a column of the sample."""
    sample, args = variables.sample, node.positional
    if not 0 < len(args) <= 3:
        raise node.error("Write Surv(time, event) or Surv(start, stop, event).")
    *times, flags = args if len(args) > 1 else (*args, constant(1))
    for each in times:
        if (
            each.kind == "name"
            and each.value in sample.columns
            and sample.columns[each.value].kind == "date"
        ):
            raise each.error(
                f"{each.label} holds dates, and Surv() needs times since an origin, as in "
                f"Surv({each.label} - enrolled, event)."
            )
    *entry, time = map(variables.numeric, times)
    values = time.values(sample.table)
    least = float(values[values > 0].min(initial=values.max()))
    event = _event(flags, variables)
    outcome = Outcome(time.label, time, event=event, entry=next(iter(entry), None), least=least)
    if not outcome.time or not time.columns or not values.any():
        raise times[-1].error("The times must come from a column, and some must be above zero.")
    read = outcome.read(sample.table, None).values
    if zeros := int((values == 0).sum()):
        sample.notes.append(
            f"{time.label} is zero in {zeros} row{'s' * (zeros > 1)}. An event there counts at "
            f"{least * _ZERO[0]:.4g}, half the smallest other time, and a censoring just "
            "after zero."
        )
    if zeros or outcome.time not in sample.columns:
        sample.set_numbers(outcome.time, read)
    return outcome


def _event(node: Node, variables: Variables) -> Numeric:
    """Read an event as R does: 1 among 0 and 1, 2 among 1 and 2, or True."""
    if variables.holds_labels(node) and not set(levels := variables.factor(node).levels) <= {
        *TRUTH
    }:
        raise node.error(
            f"{node.label} holds the labels {listing(levels, 5)}. Say which is the event, as in "
            f"Surv(time, {node.label} == {levels[-1]!r})."
        )
    event = variables.numeric(node)
    codes = set(event.values(variables.sample.table).tolist())
    if not (codes <= {0, 1} or codes <= {1, 2}):
        raise node.error(
            f"An event is coded 0 and 1, or 1 and 2, or False and True; {node.label} holds "
            f"{listing((f'{code:g}' for code in sorted(codes)), 5)}. Say which is the event, as in "
            f"Surv(time, {node.label} == {max(codes):g}): the others then count as censored."
        )
    if codes == {0}:
        raise node.error(f"There are no events: {node.label} marks every row as censored.")
    return Numeric(event.label, call("+", event.expression, -1.0)) if 2 in codes else event


def _values(variable: Numeric | Factor, table: Table) -> Floats:
    if isinstance(variable, Numeric):
        return variable.values(table)
    codes = variable.codes(table)
    return np.where(codes < 0, np.nan, codes)
