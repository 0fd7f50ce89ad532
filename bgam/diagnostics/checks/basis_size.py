"""Look in the residuals for shapes that a term's basis cannot take.

Each term is offered cosines of its covariates, in sets of growing size, less whatever the model's
columns already span. A score test then asks whether the residuals want them, once the
few wildest are set aside: enough functions can fit any outlier.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from bgam.arrays import Floats, Ints
from bgam.bases.cosines import cosines
from bgam.design.data.covariate import Numeric
from bgam.design.design import Design
from bgam.design.smooths.sites import Sites
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.terms.grouping import by_level
from bgam.design.terms.term import Term
from bgam.diagnostics.finding import Finding
from bgam.diagnostics.linearised import Linearised
from bgam.formula.nodes import Node
from bgam.latent.factorisation import whitening

# The chance of a false alarm, over all terms and sizes.
LEVEL = 0.01
# With many rows any basis is detectably imperfect, so a pattern must also be this share of the
# residual variance.
LEAST_SHARE = 0.02
# The sizes offered, as multiples of the term's own.
GROWTH = (1.5, 2.0, 3.0, 4.5, 7.0, 11.0)
# What each added function must earn, in twice the log-likelihood.
PRICE = 3.0
MOST_NUMBERS = 40_000_000


@dataclass(frozen=True, eq=False)
class Pattern:
    """A shape in the residuals along one term's covariates.

    Attributes
    ----------
    size, distinct
        How many functions it took, and how many different values the covariates have.
    added
        The new functions, less what the model explains of them.
    columns, unexplained
        Those and the term's own, which its penalty may have flattened for want of the new ones:
        ``B``, scaled so that ``B' (I - H) B`` is the identity, and ``(I - H) B``.
    share
        Its share of the residual variance in the term's rows.
    gain
        Twice the log-likelihood that it adds, less the price of its functions.
    crowded
        Whether it showed best once a skewed covariate's values were spread out.
    """

    term: Term
    size: int
    distinct: int
    added: Floats
    columns: Floats
    unexplained: Floats
    share: float
    gain: float
    crowded: bool

    def finding(self) -> Finding:
        """Say what was found and what to try."""
        term = self.term
        seen = f"a pattern that holds {self.share:.0%} of their variance"
        if not isinstance(term, SmoothTerm):
            return Finding(
                "nonlinearity",
                term.label,
                f"The residuals follow {term.columns[0]} in {seen}, which {term.label} cannot "
                f"take. Try a smooth: s({term.columns[0]}).",
            )
        k = min(5 * math.ceil(1.25 * self.size / 5), self.distinct)
        remedy = f"k={k}" if len(term.covariates) == 1 else f"a k that gives about {k} functions"
        if self.crowded:
            remedy = f"a square root or a logarithm to spread out crowded values, or {remedy}"
        return Finding(
            "basis_size",
            term.label,
            f"The basis of {term.label} is too small: the residuals follow its "
            f"covariate{'s' * (len(term.covariates) > 1)} in {seen}. Try {remedy}.",
        )


def find_patterns(model: Linearised, predictor: str, clusters: Ints | None) -> list[Pattern]:
    """Find the terms that miss a pattern, strongest first, each given those before it.

    `clusters` are subjects whose rows may be correlated in a way that `model` leaves out.
    """
    design = model.fitted.spec.design
    terms = [
        t for n, t in enumerate(design.terms) if n not in design.moving and _is_curve(design, t)
    ]
    level = LEVEL / (len(GROWTH) * max(len(terms), 1))
    terms = [term for term in terms if term.predictor == predictor]
    found: list[Pattern] = []
    while terms:
        offers = (_best_offer(model, term, found, level, clusters) for term in terms)
        ranked = sorted(filter(None, offers), key=lambda pattern: -pattern.gain)
        found += ranked[:1]
        terms = [pattern.term for pattern in ranked[1:]]
    return found


def without(patterns: list[Pattern], residuals: Floats) -> Floats:
    """Return what residuals would be if the model had the patterns too, added in this order."""
    for pattern in patterns:
        residuals = residuals - pattern.unexplained @ (pattern.columns.T @ residuals)
    return residuals


def freedom_without(patterns: list[Pattern], model: Linearised) -> Floats:
    """Return each row's degrees of freedom once the patterns are removed."""
    return model.freedom - sum(np.square(each.unexplained).sum(axis=1) for each in patterns)


def _is_curve(design: Design, term: Term) -> bool:
    if isinstance(term, SmoothTerm):
        return bool(term.measured)
    if term.kind != "parametric" or len(term.columns) != 1:
        return False
    smoothed = any(t.kind == "smooth" and term.columns[0] in t.columns for t in design.terms)
    return design.columns[term.columns[0]].levels is None and not smoothed


def _sites(design: Design, term: Term, repeats: Floats) -> Sites:
    """Return the values of a term's numeric covariates that count in some row."""
    if isinstance(term, SmoothTerm):
        sites, axes = term.sites(design.table, repeats), term.measured
    else:
        column = Numeric(term.columns[0], Node("name", term.columns[0]))
        sites, axes = Sites.of([column], None, design.table, repeats), [0]
    used = (abs(sites.weights).sum(axis=0) > 0) & (sites.counts > 0)
    return Sites(sites.x[used][:, axes], sites.counts[used], sites.weights[:, used])


def _positions(x: Floats, repeats: Floats) -> Iterator[Floats]:
    """Map covariates to the unit cube: linearly and, if they are skewed, by a few quantiles."""
    linear = (x - x.min(axis=0)) / np.maximum(np.ptp(x, axis=0), np.finfo(float).tiny)
    yield linear
    levels = np.array([0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0])
    marks = (np.quantile(u, levels, weights=repeats, method="inverted_cdf") for u in linear.T)
    even = np.column_stack([np.interp(u, m, levels) for u, m in zip(linear.T, marks, strict=True)])
    if np.abs(even - linear).max() > 0.25:
        yield even


def _best_offer(
    model: Linearised, term: Term, found: list[Pattern], level: float, clusters: Ints | None
) -> Pattern | None:
    repeats = model.fitted.repeats
    sites = _sites(model.fitted.spec.design, term, model.repeats)
    x, own = sites.x, (abs(sites.weights).sum(axis=1) > 0) & (model.repeats > 0)
    if not own.any():
        return None
    rows = int(repeats[own].sum())
    distinct = len(np.unique(x, axis=0 if x.shape[1] > 1 else None))
    width = term.width + 1
    most = min(max(130, width + 80), max(rows // 3, width + 4), 2 * distinct)
    most = min(most, max(MOST_NUMBERS // len(own), width + 4))
    sizes = sorted({min(round(max(width, 3) * growth), most) for growth in GROWTH})
    tamed, aside = model.tamed
    residuals = without(found, tamed)
    total = residuals[own] @ residuals[own] + aside[own].sum()
    if distinct < 3 or total < 1e-12:
        return None
    # A model with many effects leaves its residuals fewer degrees of freedom than rows.
    freedom = freedom_without(found, model)[own].sum()
    best = None
    maps = list(_positions(x, sites.counts))
    level /= len(maps)
    for crowded, positions in enumerate(maps):
        waves = model.weigh(sites.total(partial(cosines, count=sizes[-1]), positions))
        waves /= np.sqrt(np.einsum("ij,ij->j", waves, waves)) + np.finfo(float).tiny
        offered = model.span @ -(model.span.T @ waves)
        offered += waves
        unexplained = without(found, model.unexplained(offered))
        gram, scores = offered.T @ unexplained, offered.T @ residuals
        apart = without(found, offered)
        lengths = apart.T @ apart
        for size in sizes:
            values, vectors = np.linalg.eigh(lengths[:size, :size])
            new = vectors[:, values > 0.02] / np.sqrt(values[values > 0.02])
            # Random effects take up nearly all of a function of a subject's covariate. The little
            # that they leave still tests it.
            values, vectors = np.linalg.eigh(new.T @ gram[:size, :size] @ new)
            root = new @ vectors[:, values > 1e-5] / np.sqrt(values[values > 1e-5])
            added, left = root.shape[1], freedom - root.shape[1]
            if not added or left < 5:
                continue
            explained = min(np.square(scores[:size] @ root).sum(), (1 - 1e-9) * total)
            noise = (total - explained) / left
            share = 1 - noise * freedom / total
            gain = -freedom * np.log1p(-explained / total) - PRICE * added
            if share < LEAST_SHARE or (best is not None and gain <= best.gain):
                continue
            if special.fdtrc(added, left, explained / added / noise) > level:
                continue
            columns, free = offered[:, :size] @ root, unexplained[:, :size] @ root
            # The scores of a sparse discrete response, or of a spread, are skewed. Their few
            # large values are easily fitted away, so their variance is taken before that.
            family = model.fitted.spec.family
            skewed = family.discrete or family.running or model.predictor != "mu"
            rest = residuals if skewed else residuals - free @ (columns.T @ residuals)
            rest = rest if clusters is not None else rest / np.sqrt(repeats)
            noise = max(noise, model.least_noise, _sandwich(columns, rest, clusters))
            if special.fdtrc(added, left, explained / added / noise) <= level:
                bare = waves[:, :size]
                best = Pattern(term, size, distinct, free, bare, free, share, gain, bool(crowded))
    return None if best is None else _with_own_columns(model, best, found)


def _with_own_columns(model: Linearised, pattern: Pattern, found: list[Pattern]) -> Pattern:
    """Complete a pattern whose `columns` are still its bare cosines."""
    design = model.fitted.spec.design
    own = model.weigh(design.training[design.terms.index(pattern.term)])
    columns = np.hstack([pattern.columns, own @ whitening(own.T @ own)])
    unexplained = without(found, model.unexplained(columns))
    values, vectors = np.linalg.eigh(columns.T @ unexplained)
    root = vectors[:, values > 1e-3] / np.sqrt(values[values > 1e-3])
    return replace(pattern, columns=columns @ root, unexplained=unexplained @ root)


def _sandwich(columns: Floats, residuals: Floats, clusters: Ints | None) -> float:
    """Return the mean variance of the columns' scores, trusting no model of the variance."""
    scores = columns * residuals[:, None]
    if clusters is not None:
        scores = by_level(np.ones((len(scores), 1)), clusters, int(clusters.max()) + 1).T @ scores
    return float(np.square(scores).sum() / np.square(columns).sum())
