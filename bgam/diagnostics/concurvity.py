"""How much of each term the other terms could stand in for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from bgam.arrays import Floats, Ints
from bgam.design.design import Design
from bgam.design.terms.grouping import by_level, level_columns, sparse_rows
from bgam.design.terms.term import Term
from bgam.diagnostics.finding import Finding
from bgam.diagnostics.residuals import Fitted
from bgam.errors import BgamError, listing

MEASURES = ["worst", "observed", "estimate"]
# The most columns that a term is set against, besides those of their largest grouping factor.
MOST_COEFFICIENTS = 6000
# A straight line's limit is that of a variance inflation factor of 10.
LIMITS = {"smooth": 0.8, "parametric": 0.9}


def concurvity(fitted: Fitted, full: bool, random: bool) -> pd.DataFrame:
    """Tabulate the three measures for each term, against all others or against each."""
    design = fitted.spec.design
    chosen = [i for i, term in enumerate(design.terms) if random or not _has_levels(term)]
    rows: dict[tuple[str, str], Floats] = {}
    for predictor in design.predictors:
        numbers = [i for i in chosen if design.terms[i].predictor == predictor]
        gram, places, beta = _gram(fitted, numbers)
        groups = {
            i: (len(places[i]), _codes(design, i).tobytes())
            for i in numbers
            if _has_levels(design.terms[i])
        }
        factors = [
            np.hstack([places[i] for i in groups if groups[i] == g]) for g in groups.values()
        ]
        blocks = {
            design.terms[i].label: place
            for i, place in places.items()
            if design.terms[i].kind in ("smooth", "random")
        }
        plain = [place for i, place in places.items() if design.terms[i].label not in blocks]
        if plain:
            # As in mgcv, the first parametric column stands for them all.
            blocks = {
                "para" if predictor == "mu" else f"{predictor}:para": plain[0][:, :1]
            } | blocks
        for label, own in blocks.items():
            others = {name: other for name, other in blocks.items() if name != label}
            if full:
                others = {"": np.setdiff1d(np.arange(len(beta)), own)}
            for name, other in others.items():
                rows[label, name] = _measures(gram, own, other.ravel(), beta, factors)
    index = pd.MultiIndex.from_tuples(list(rows), names=["term", "other"])
    table = pd.DataFrame(list(rows.values()), index=index, columns=MEASURES)
    return table.droplevel("other") if full else table


def concurvity_findings(fitted: Fitted) -> list[Finding]:
    """Name the terms that terms of other covariates can nearly reproduce.

    Terms that share a covariate overlap by design, as do a factor and its ``by`` smooths, so
    neither counts.
    """
    design, findings = fitted.spec.design, []
    n = np.maximum(fitted.spec.counts, 1.0).sum()
    for predictor in design.predictors:
        numbers = [
            i for i, t in enumerate(design.terms) if t.predictor == predictor and not _has_levels(t)
        ]
        gram, places, beta = _gram(fitted, numbers, centred=True)
        reads = {i: _numeric_columns(design, i) for i in numbers}
        factors = _join([places[i] for i in numbers if not reads[i]])
        shared = _loadings(gram, np.arange(len(beta)), factors)[1]
        gram = sparse.csr_array(gram - shared @ shared.T)
        for number in (i for i in numbers if reads[i]):
            term, own = design.terms[number], places[number]
            rivals = [i for i in numbers if reads[i] and not reads[i] & reads[number]]
            other = _join([places[i] for i in rivals])
            if not rivals or len(other) + len(factors) >= n - 2:
                continue
            value = _measures(gram, own, other, beta)[1:].max()
            # Many columns reproduce some of any vector by chance.
            if 1 - (1 - value) * n / (n - len(other)) > LIMITS.get(term.kind, 1.0):
                each = {i: _measures(gram, own, places[i][0], beta)[1:].max() for i in rivals}
                main = [design.terms[i].label for i in each if each[i] >= max(each.values()) / 2]
                message = (
                    f"{listing(main)} can reproduce {value:.0%} of {term.label}, so the data say "
                    "little about how to divide the effect between them. Drop one, combine their "
                    "covariates, or interpret only their sum; select=True can choose."
                )
                findings.append(Finding("concurvity", term.label, message))
    return findings


def _numeric_columns(design: Design, number: int) -> set[str]:
    return {name for name in design.terms[number].columns if design.columns[name].levels is None}


def _join(places: Sequence[Ints]) -> Ints:
    return np.concatenate([np.empty(0, np.int64), *places], axis=None)


def _gram(
    fitted: Fitted, numbers: Sequence[int], centred: bool = False
) -> tuple[sparse.csr_array, dict[int, Ints], Floats]:
    """Return the cross-products of some terms' columns, their places by level, and coefficients."""
    design, counts = fitted.spec.design, fitted.spec.counts
    n, roots = len(counts), np.sqrt(counts)[:, None]
    dense, effects = [np.empty((n, 0))], [sparse.csr_array((n, 0))]
    order, betas = sorted(numbers, key=lambda i: _has_levels(design.terms[i])), {}
    for number in order:
        term, values = design.terms[number], design.training[number]
        betas[number] = fitted.beta[design.slices[number]].reshape(-1, term.width)
        if term.field:
            whole = values @ betas[number][0]
            values, betas[number] = np.ones((n, 1)), np.zeros((term.field.size, 1))
            betas[number][_codes(design, number), 0] = whole
        if _has_levels(term):
            effects.append(by_level(roots * values, _codes(design, number), len(betas[number])))
        else:
            dense.append(roots * (values - counts @ values / counts.sum() if centred else values))
    x, z = np.hstack(dense), sparse.hstack(effects, format="csr")
    cross = z.T @ x
    gram = sparse.block_array([[x.T @ x, cross.T], [cross, z.T @ z]], format="csr")
    ends = np.cumsum([0, *(betas[number].size for number in order)])
    places = {i: np.arange(*ends[order.index(i) :][:2]).reshape(betas[i].shape) for i in numbers}
    return gram, places, np.concatenate([np.empty(0), *betas.values()], axis=None)


def _has_levels(term: Term) -> bool:
    """Tell a random effect, or a large map, which counts as one."""
    return bool(term.grouping or term.field)


def _codes(design: Design, number: int) -> Ints:
    """Return each row's level or region."""
    term = design.terms[number]
    return term.regions(design.table) if term.field else design.subjects[number]


def _units(squares: Floats) -> Floats:
    return np.where(squares > 0, squares, np.inf) ** -0.5


def _whitening(gram: sparse.csr_array, places: Ints) -> sparse.csr_array:
    """Return what makes some columns orthonormal, given that two levels share no row."""
    width = places.shape[1]
    pairs = places.repeat(width), places.repeat(width, axis=0).ravel()
    blocks = gram[pairs].reshape(-1, width, width)
    unit = _units(blocks.diagonal(axis1=1, axis2=2))[..., None]
    values, vectors = np.linalg.eigh(blocks * unit * unit.mT)
    values[values <= 1e-12 * values[:, -1:].clip(min=0.0)] = np.inf
    roots = (unit * vectors / np.sqrt(values[:, None])).reshape(-1, width)
    return sparse_rows(roots, level_columns(np.arange(places.size) // width, width), places.size)


def _loadings(
    gram: sparse.csr_array, own: Ints, other: Ints, factors: Sequence[Ints] = ()
) -> tuple[sparse.csr_array, Floats]:
    """Return some columns' products with an orthonormal basis of others, in two parts.

    The first is for the largest of the grouping `factors` among those, and stays sparse.
    """
    among = (places[:, np.isin(places[0], other)] for places in factors)
    largest = max(among, key=np.size, default=other[:0])
    if len(rest := np.setdiff1d(other, largest)) > MOST_COEFFICIENTS and factors:
        raise BgamError(
            f"Concurvity among {len(rest):,} coefficients outside the largest grouping factor is "
            f"above the limit of {MOST_COEFFICIENTS:,}. Pass random=False to leave out the random "
            "effects, or full=False to take one term at a time."
        )
    both = gram[np.append(rest, own)]
    first = both[:, largest.ravel()]
    first = first @ _whitening(gram, largest) if largest.size else first
    unit = _units(gram.diagonal()[rest])
    left = (both[:, rest] - first @ first[: len(rest)].T).toarray() * unit
    # Pivoting leaves out the columns that those before them span.
    upper, order, rank, _ = linalg.lapack.dpstrf(left[: len(rest)] * unit[:, None], tol=1e-13)
    cross = left[len(rest) :, order[:rank] - 1]
    return first[len(rest) :], linalg.solve_triangular(upper[:rank, :rank], cross.T, trans="T").T


def _measures(
    gram: sparse.csr_array, places: Ints, other: Ints, beta: Floats, factors: Sequence[Ints] = ()
) -> Floats:
    own = places.ravel()
    first, second = _loadings(gram, own, other, factors)
    whole, root, beta = gram[own][:, own], _whitening(gram, places).T, beta[own]
    cosines: Any = sparse.hstack([root @ first, sparse.csr_array(root @ second)])
    if min(cosines.shape) > 100 and cosines.count_nonzero():
        start = np.random.default_rng(0).normal(size=min(cosines.shape))
        worst = sparse.linalg.svds(cosines, 1, tol=1e-5, v0=start, return_singular_vectors=False)
    else:
        worst = linalg.svdvals(cosines.toarray()) if cosines.count_nonzero() else np.zeros(1)
    observed = np.sum(np.square(np.append(beta @ first, beta @ second)))
    estimate = first.power(2).sum() + np.square(second).sum()
    totals = np.maximum([1.0, beta @ whole @ beta, whole.trace()], 1e-300)
    return np.clip([worst[0] ** 2, observed, estimate] / totals, 0.0, 1.0)
