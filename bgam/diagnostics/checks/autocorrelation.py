"""Test for correlation between neighbouring residuals, and tell it from a basis that is too small.

Both leave runs in the residuals. A missed curve is smooth, so that what is left once it is removed
is white noise. Serial correlation shows at every scale, down to the spacing of the rows.
"""

import numpy as np
from scipy import special

from bgam.diagnostics.checks.basis_size import Pattern, without
from bgam.diagnostics.checks.orderings import Ordering, find_orderings
from bgam.diagnostics.finding import WHOLE_MODEL, Finding
from bgam.diagnostics.linearised import Linearised
from bgam.diagnostics.subjects import Subjects

# The chance of a false alarm, over all orderings.
LEVEL = 0.01
LEAST_CORRELATION = 0.1


def serial_findings(
    model: Linearised, subjects: list[Subjects], patterns: list[Pattern]
) -> tuple[list[Finding], list[Pattern]]:
    """Return any finding of autocorrelation, and the patterns that it does not account for."""
    orderings = find_orderings(model.fitted, subjects)
    if not orderings:
        return [], patterns
    critical = -special.ndtri(LEVEL / (2 * len(orderings)))
    residuals, null = model.tamed[0], model.null_residuals
    rest, rest_null = without(patterns, residuals), without(patterns, null)
    remaining = rest @ rest / (residuals @ residuals)
    if (roots := np.sqrt(model.fitted.repeats)).max() > 1:
        # A pair holds one copy of each row, with noise of its own about the mean of the copies.
        own = model.fitted.rng(3).standard_normal(null.shape) * np.sqrt(1 - roots**-2)[:, None]
        residuals, rest = residuals / roots, rest / roots
        null, rest_null = null / roots[:, None] + own, rest_null / roots[:, None] + own
    found = []
    for ordering in orderings:
        raw, raw_score = ordering.test(residuals, null, model.least_noise)
        left, score = (
            ordering.test(rest, rest_null, model.least_noise) if patterns else (raw, raw_score)
        )
        if (model.fitted.spec.latent or ordering.alternates) and left < 0:
            continue  # A fitted latent process, too, leaves residuals that alternate.
        if abs(score) > critical and abs(left) > LEAST_CORRELATION:
            found.append((abs(score), raw if raw * left > 0 else left, ordering))
        elif patterns and raw_score > critical and raw > LEAST_CORRELATION and score > 1.5:
            # Either story fits, so take the one with the lower BIC.
            pairs = len(ordering.pairs[0])
            added = sum(pattern.size for pattern in patterns)
            serial = pairs * np.log1p(-(min(raw, 0.999) ** 2)) + np.log(pairs)
            smooth = pairs * np.log(remaining) + added * np.log(pairs)
            if serial < smooth:
                found.append((abs(score), raw, ordering))
    if not found:
        return [], patterns
    # The data's order is often that of a column, which is the more useful one to name.
    _, correlation, ordering = max(found, key=lambda f: f[0] * (0.8 if f[2].time is None else 1))
    kept = [pattern for pattern in patterns if _survives(model, pattern, patterns, ordering)]
    return [_finding(model, ordering, correlation)], kept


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
    where = "in the order of the rows" if time is None else f"along {time}"
    where += f" within {subjects.label}" if subjects.columns else ""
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
    gaps = ordering.timeline.gaps[~ordering.timeline.first]
    steps = gaps / max(gaps.min(), 1e-300)
    regular = gaps.min() > 0 and steps.max() < 1e3 and np.allclose(steps, np.rint(steps))
    arguments = [f"time={time!r}" if time else "time=<the column of times>"]
    arguments += [f"group={subjects.argument}"] if subjects.columns else []
    arguments += ["nugget=True"] * bool(gaps.min() == 0)
    structure = f"{'ARMA' if regular else 'Exponential'}({', '.join(arguments)})"
    other = "a random slope or smooth" if subjects.columns else "a missing term or random effect"
    remedy = f"Try correlation=bgam.correlation.{structure}, or look for {other}."
    if not spec.family.takes_correlation:
        remedy = f"Look for {other}."
    message = f"{seen}, so the intervals are wrong and smooths may be following the noise. {remedy}"
    return Finding("autocorrelation", term, message)
