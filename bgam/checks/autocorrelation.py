"""Test for correlation between neighbouring residuals, and tell it from a basis that is too small.

Both leave runs in the residuals. A missed curve is smooth, so that what is left once it is removed
is white noise. Serial correlation shows at every scale, down to the spacing of the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bgam.arrays import Floats, Ints
from bgam.checks.basis_size import Pattern, without
from bgam.checks.finding import WHOLE_MODEL, Finding
from bgam.checks.linearised import Linearised
from bgam.checks.subjects import Subjects
from bgam.correlation.layout import Layout, series_codes
from bgam.correlation.structure import group_columns

# The chance of a false alarm, over all orderings.
LEVEL = 0.01
LEAST_CORRELATION = 0.1
FEWEST_PAIRS = 15


@dataclass(frozen=True, eq=False)
class Ordering:
    """Rows in series along a column, or in the data's order if `time` is None."""

    layout: Layout
    time: str | None
    subjects: Subjects | None
    lag: int = 1

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """The earlier and the later row of each pair that is `lag` places apart."""
        order, codes, lag = self.layout.order, self.layout.codes, self.lag
        same = codes[order[lag:]] == codes[order[:-lag]]
        same &= self.layout.times[lag:] > self.layout.times[:-lag]
        return order[:-lag][same], order[lag:][same]

    def test(self, residuals: Floats, null: Floats) -> tuple[float, float]:
        """Return the correlation beyond what fitting alone leaves, and its normal score."""
        # One wild row should not count as a run.
        limit = 4 * np.sqrt(np.mean(np.square(residuals)))
        observed = self._correlation(np.clip(residuals, -limit, limit)[:, None])[0]
        expected = self._correlation(null)
        sd = expected.std(ddof=1) if len(expected) >= 50 else len(self.pairs[0]) ** -0.5
        excess = observed - expected.mean()
        # Residuals of unequal spread make their products more variable than the noise's.
        a, b = (np.square(np.clip(residuals[rows], -limit, limit)) for rows in self.pairs)
        uneven = np.mean(a * b) / max(a.mean() * b.mean(), 1e-300) / (1 + 2 * observed**2)
        return float(excess), float(excess / (sd * np.sqrt(max(uneven, 1.0))))

    def _correlation(self, columns: Floats) -> Floats:
        a, b = (columns[rows] for rows in self.pairs)
        squares = np.einsum("ij,ij->j", a, a) + np.einsum("ij,ij->j", b, b)
        return 2 * np.einsum("ij,ij->j", a, b) / np.maximum(squares, 1e-300)


def serial_findings(
    model: Linearised, subjects: list[Subjects], patterns: list[Pattern]
) -> tuple[list[Finding], list[Pattern]]:
    """Return any finding of autocorrelation, and the patterns that it does not account for."""
    orderings = [each for each in _orderings(model, subjects) if _is_series(each)]
    if not orderings:
        return [], patterns
    critical = -special.ndtri(LEVEL / (2 * len(orderings)))
    residuals, null = model.residuals, model.null_residuals
    rest, rest_null = without(patterns, residuals), without(patterns, null)
    found = []
    for ordering in orderings:
        raw, raw_score = ordering.test(residuals, null)
        left, score = ordering.test(rest, rest_null) if patterns else (raw, raw_score)
        if model.fitted.spec.latent and left < 0:
            continue  # A fitted latent process leaves residuals that alternate.
        if abs(score) > critical and abs(left) > LEAST_CORRELATION:
            found.append((abs(score), raw if raw * left > 0 else left, ordering))
        elif patterns and raw_score > critical and raw > LEAST_CORRELATION and score > 1.5:
            # Either story fits, so take the one with the lower BIC.
            pairs = len(ordering.pairs[0])
            added = sum(pattern.size for pattern in patterns)
            serial = pairs * np.log1p(-(min(raw, 0.999) ** 2)) + np.log(pairs)
            smooth = pairs * np.log(rest @ rest / (residuals @ residuals)) + added * np.log(pairs)
            if serial < smooth:
                found.append((abs(score), raw, ordering))
    if not found:
        return [], patterns
    # The data's order is often that of a column, which is the more useful one to name.
    _, correlation, ordering = max(found, key=lambda f: f[0] * (0.8 if f[2].time is None else 1))
    kept = [pattern for pattern in patterns if _survives(model, pattern, patterns, ordering)]
    return [_finding(model, ordering, correlation)], kept


def _is_series(ordering: Ordering) -> bool:
    """Say whether there are enough pairs, and few enough tied times, to call it a series."""
    gaps = ordering.layout.gaps
    return len(ordering.pairs[0]) >= max(FEWEST_PAIRS, int(np.count_nonzero(gaps == 0)))


def _orderings(model: Linearised, subjects: list[Subjects]) -> Iterator[Ordering]:
    spec, design = model.fitted.spec, model.fitted.spec.design
    if spec.series is not None and spec.structure is not None and spec.structure.time is not None:
        within = Subjects(group_columns(spec.structure.group), spec.series.codes)
        for lag in (1, 2):
            yield Ordering(spec.series.layout, spec.structure.time, within, lag)
        return
    read = dict.fromkeys(name for term in design.terms for name in term.columns)
    times = [name for name in read if name in design.table.numbers]
    groups: list[Subjects | None] = [*subjects] or [None]
    if not subjects:
        # Without random effects, each cell of the factors may hold one series.
        factors = tuple(name for name in read if design.columns[name].levels is not None)
        if factors:
            groups.append(Subjects(factors, series_codes(design.data, factors)))
    n = len(spec.response.y)
    steps = np.diff(spec.response.y)
    for group in groups:
        codes = np.zeros(n, np.int64) if group is None else group.codes
        for name in times:
            yield Ordering(Layout.of(codes, design.table.numbers[name]), name, group)
        # Rows that were sorted by the response run whatever the model is.
        if (group is None or subjects) and (steps < 0).any() and (steps > 0).any():
            yield Ordering(Layout.of(codes, np.arange(float(n))), None, group)


def _survives(
    model: Linearised, pattern: Pattern, patterns: list[Pattern], ordering: Ordering
) -> bool:
    """Test a pattern again with AR(1) errors, whose coefficient is chosen by REML."""
    residuals = without(patterns[: patterns.index(pattern)], model.residuals)
    columns = np.column_stack([model.span, pattern.added, residuals])
    earlier, later = (columns[rows] for rows in ordering.pairs)
    first = np.delete(columns, ordering.pairs[1], axis=0)
    whole, cross = columns.T @ columns, earlier.T @ later
    quadratic = earlier.T @ earlier - first.T @ first
    added, left = pattern.added.shape[1], len(columns) - columns.shape[1] + 1
    if left < 5:
        return False
    fits = []
    for phi in np.tanh(np.linspace(-1.5, 3.0, 31)):
        gram = whole - phi * (cross + cross.T) + phi**2 * quadratic
        root = np.linalg.cholesky(gram + 1e-9 * np.diag(np.diag(whole)))
        logs = np.log(np.diag(root))
        likelihood = len(first) * np.log1p(-(phi**2)) / 2 - logs[:-1].sum() - left * logs[-1]
        ratio = np.square(root[-1, -added - 1 : -1]).mean() / (root[-1, -1] ** 2 / left)
        fits.append((likelihood, ratio))
    # The pattern must hold for every coefficient that the data allow.
    top = max(fits)[0]
    ratio = min(ratio for likelihood, ratio in fits if likelihood > top - 2)
    return bool(special.fdtrc(added, left, ratio) < 1e-3)


def _finding(model: Linearised, ordering: Ordering, correlation: float) -> Finding:
    spec, time, subjects = model.fitted.spec, ordering.time, ordering.subjects
    grouped = subjects is not None and bool(subjects.columns)
    where = "in the order of the rows" if time is None else f"along {time}"
    where += f" within {subjects.label}" if subjects is not None and grouped else ""
    which = "Neighbouring residuals" if ordering.lag == 1 else "Residuals two steps apart"
    seen = f"{which} {where} have a correlation of about {min(correlation, 0.99):.2f}"
    reading = [t for t in spec.design.terms if time in t.columns]
    term = min(reading, key=lambda t: t.kind != "smooth").label if reading else time or WHOLE_MODEL
    if spec.structure is not None and spec.structure.time is not None:
        message = (
            f"{seen}, even after allowing for {spec.structure}. Try a higher order, a nugget or "
            "another structure; plot_residuals('serial') shows the shape."
        )
        return Finding("autocorrelation", term, message)
    gaps = ordering.layout.gaps[~ordering.layout.first]
    steps = gaps / max(gaps.min(), 1e-300)
    regular = gaps.min() > 0 and steps.max() < 1e3 and np.allclose(steps, np.rint(steps))
    arguments = [f"time={time!r}" if time else "time=<the column of times>"]
    arguments += [f"group={subjects.argument}"] if subjects is not None and grouped else []
    arguments += ["nugget=True"] * bool(gaps.min() == 0)
    structure = f"{'ARMA' if regular else 'Exponential'}({', '.join(arguments)})"
    other = "a random slope or smooth" if grouped else "a missing term or random effect"
    message = (
        f"{seen}, so the intervals are wrong and smooths may be following the noise. Try "
        f"correlation=bgam.correlation.{structure}, or look for {other}."
    )
    return Finding("autocorrelation", term, message)
