"""Whether the response varies as much as its family says, and has as many zeros."""

import numpy as np
from scipy import special

from bgam.diagnostics.checks.basis_size import Pattern, freedom_without, without
from bgam.diagnostics.finding import Finding
from bgam.diagnostics.linearised import Linearised
from bgam.diagnostics.residuals import Fitted
from bgam.specification import Specification

# The normal score that a discrepancy must pass: a false alarm in about 1 of 1000 fits.
CRITICAL = 3.1
# The most copies of weighted rows that one replicate holds.
DRAWN = 5000


def dispersion_findings(model: Linearised, patterns: list[Pattern]) -> list[Finding]:
    """Check counts against their family's variance, and other responses for a drifting spread.

    Whatever the `patterns` in the residuals account for is not reported again.
    """
    fitted = model.fitted
    if not fitted.posterior.has_likelihood:
        return []  # The sandwich holds whatever the variance is.
    if not fitted.spec.family.discrete:
        return _held_scale(model) + ([] if patterns else _drifting_spread(fitted))
    if is_categorical(fitted.spec):
        return []
    variance = _variance(model, patterns)
    return [] if patterns and not variance else [*variance, *_zeros(fitted)]


def is_categorical(spec: Specification) -> bool:
    """Say whether the response is one of a few categories, with no dispersion to get wrong."""
    return bool(spec.family.scores) or spec.family.is_binary(spec.response)


def _variance(model: Linearised, patterns: list[Pattern]) -> list[Finding]:
    fitted, spec = model.fitted, model.fitted.spec
    family, response = spec.family, spec.response
    # The added half count keeps one event in a row of tiny mean from deciding the matter.
    weights, repeats = spec.copies / (fitted.variance + 0.5 / response.trials**2), fitted.repeats
    expected = max(float(fitted.variance @ weights), 1e-300)
    # A few copies of each row are drawn, and scaled to vary as the sum of all would.
    drawn = np.minimum(repeats, max(DRAWN // len(repeats), 1)).astype(np.int64)
    shape, rng = (int(drawn.max()), len(drawn)), fitted.rng(2)
    scales = (np.arange(shape[0])[:, None] < drawn) * weights / np.sqrt(repeats * drawn)
    eta = np.broadcast_to(fitted.etas["mu"], shape)

    def ratio() -> float:
        y = family.draw(rng, response.rows, eta, fitted.extras)
        return 1 + float(np.sum((np.square(y - fitted.mean) - fitted.variance) * scales)) / expected

    null = np.cbrt([ratio() for _ in range(max(model.null_residuals.shape[1], 30))])
    left = freedom_without(patterns, model) / repeats
    freedom = np.average(left, weights=fitted.variance * weights + 1e-300)
    explained = model.residuals - without(patterns, model.residuals)
    explained *= np.sqrt(fitted.variance / spec.copies)
    observed = np.square(response.y - explained - fitted.mean) @ weights / expected / freedom
    score = (np.cbrt(observed) - 1) * np.sqrt(freedom) / max(null.std(ddof=1), 1e-9)
    seen = (
        f"{response.label} varies about its fitted mean {observed:,.2f} times as much as the "
        f"{family.name} family allows"
    )
    if observed > 1.2 and score > CRITICAL:
        message = (
            f"Overdispersion: {seen}, so the intervals are too narrow and the smooths too wiggly. "
            f"Try {family.remedies.overdispersion}, or look for a missing term."
        )
    elif observed < 0.7 and score < -CRITICAL - 1 and not spec.latent and freedom > 0.7:
        message = (
            f"Underdispersion: {seen}, so the intervals are too wide. Try a family with a scale "
            "of its own, or 'binomial' if the counts have an upper limit."
        )
    else:
        return []
    return [Finding("dispersion", response.label, message)]


def _held_scale(model: Linearised) -> list[Finding]:
    """Test a scale that ``fixed=`` holds; in a meta-analysis this is Cochran's Q."""
    fitted, spec = model.fitted, model.fitted.spec
    key, freedom = spec.family.dispersion, float(model.freedom.sum())
    if key not in spec.fixed or freedom < 1:
        return []
    squares = float(fitted.repeats @ np.square(fitted.sizes))
    if squares < 1.2 * freedom or special.chdtrc(freedom, squares) > special.ndtr(-CRITICAL):
        return []
    message = (
        f"Overdispersion: {spec.response.label} varies about its fitted mean "
        f"{squares / freedom:,.2f} times as much as the fixed {key} allows, so the intervals are "
        f"too narrow. Add a random effect for each row, such as (1 | study), or estimate {key}."
    )
    return [Finding("dispersion", spec.response.label, message)]


def _zeros(fitted: Fitted) -> list[Finding]:
    family, response, weights = fitted.spec.family, fitted.spec.response, fitted.spec.copies
    zero = response.rows._replace(y=np.zeros(len(weights)), status=None)
    chance = family.cdf(zero, fitted.etas["mu"], fitted.extras)[1]
    observed, expected = weights @ (response.y == 0), weights @ chance
    # The added 1 allows for the skewness of a count that is expected to be small.
    squares = np.square(weights) / fitted.repeats
    sd = np.sqrt(squares @ (chance * (1 - chance)) + squares.sum() / fitted.repeats.sum())
    if observed - expected < max(CRITICAL * sd, 0.02 * weights.sum()):
        return []
    message = (
        f"{response.label} has {observed:,.0f} zeros where the model expects {expected:,.0f}. "
        f"Try {family.remedies.excess_zeros}."
    )
    return [Finding("excess_zeros", response.label, message)]


def _drifting_spread(fitted: Fitted) -> list[Finding]:
    """Compare the residuals' sizes in the lowest and the highest third of the fitted values."""
    family, response = fitted.spec.family, fitted.spec.response
    repeats, sizes = fitted.repeats, np.minimum(fitted.sizes, 4.0)
    edges = np.quantile(fitted.mean, [1 / 3, 2 / 3], weights=repeats, method="inverted_cdf")
    thirds = np.digitize(fitted.mean, edges)
    counts, sums, squares = (
        np.bincount(thirds, repeats * sizes**power)[[thirds.min(), thirds.max()]]
        for power in range(3)
    )
    means = sums / counts
    if counts.min() < 10 or means.min() < 1e-8:
        return []
    error = np.sqrt(np.sum(np.maximum(squares / counts / means**2 - 1, 0.57) / counts))
    ratio = means[1] / means[0]
    if abs(np.log(ratio)) < max(np.log(1.5), CRITICAL * error):
        return []
    remedies = [f"a formula for {name}" for name in family.predictable[:1]]
    if family.remedies.growing_spread and ratio > 1 and response.y.min() > 0:
        remedies.append(family.remedies.growing_spread)
    message = (
        f"The residuals of {response.label} are {max(ratio, 1 / ratio):.1f} times as spread out at "
        f"{'high' if ratio > 1 else 'low'} fitted values as at {'low' if ratio > 1 else 'high'} "
        f"ones. Try {', or '.join(remedies) or 'another family'}."
    )
    return [Finding("dispersion", response.label, message)]
