"""How much of each term the other terms could stand in for."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from bgam.arrays import Floats, Ints
from bgam.design.design import Design
from bgam.design.terms.grouping import by_level
from bgam.diagnostics.finding import Finding
from bgam.diagnostics.residuals import Fitted
from bgam.errors import BgamError, listing
from bgam.latent.factorisation import whitening

MEASURES = ["worst", "observed", "estimate"]
MOST_COEFFICIENTS = 3000
# A straight line's limit is that of a variance inflation factor of 10.
LIMITS = {"smooth": 0.8, "parametric": 0.9}


def concurvity(fitted: Fitted, full: bool, random: bool) -> pd.DataFrame:
    """Tabulate the three measures for each term, against all others or against each."""
    design = fitted.spec.design
    chosen = [i for i, term in enumerate(design.terms) if random or term.grouping is None]
    if (size := sum(design.terms[i].size for i in chosen)) > MOST_COEFFICIENTS and random:
        raise BgamError(
            f"Concurvity among {size:,} coefficients is above the limit of "
            f"{MOST_COEFFICIENTS:,}. Pass random=False to leave out the random effects."
        )
    rows: dict[tuple[str, str], Floats] = {}
    for predictor in design.predictors:
        numbers = [i for i in chosen if design.terms[i].predictor == predictor]
        gram, places, beta = _gram(fitted, numbers)
        blocks = {
            design.terms[i].label: place
            for i, place in places.items()
            if design.terms[i].kind in ("smooth", "random")
        }
        plain = [place for i, place in places.items() if design.terms[i].label not in blocks]
        if plain:
            # As in mgcv, the first parametric column stands for them all.
            blocks = {"para" if predictor == "mu" else f"{predictor}:para": plain[0][:1]} | blocks
        for label, own in blocks.items():
            others = {name: other for name, other in blocks.items() if name != label}
            if full:
                others = {"": np.setdiff1d(np.arange(len(gram)), own)}
            for name, other in others.items():
                rows[label, name] = _measures(gram, own, other, beta[own])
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
            i for i, t in enumerate(design.terms) if t.predictor == predictor and not t.grouping
        ]
        gram, places, beta = _gram(fitted, numbers, centred=True)
        reads = {i: _numeric_columns(design, i) for i in numbers}
        factors = _join([places[i] for i in numbers if not reads[i]])
        gram = gram - _explained(gram, np.arange(len(gram)), factors)
        for number in (i for i in numbers if reads[i]):
            term, own = design.terms[number], places[number]
            rivals = [i for i in numbers if reads[i] and not reads[i] & reads[number]]
            other = _join([places[i] for i in rivals])
            if not rivals or len(other) + len(factors) >= n - 2:
                continue
            value = _measures(gram, own, other, beta[own])[1:].max()
            # Many columns reproduce some of any vector by chance.
            if 1 - (1 - value) * n / (n - len(other)) > LIMITS.get(term.kind, 1.0):
                each = {i: _measures(gram, own, places[i], beta[own])[1:].max() for i in rivals}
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
    return np.concatenate([np.empty(0, np.int64), *places])


def _gram(
    fitted: Fitted, numbers: Sequence[int], centred: bool = False
) -> tuple[Floats, dict[int, Ints], Floats]:
    """Return the cross-products of some terms' columns, their places, and their coefficients."""
    design, counts = fitted.spec.design, fitted.spec.counts
    n, roots = len(counts), np.sqrt(counts)[:, None]
    dense, effects = [np.empty((n, 0))], [sparse.csr_array((n, 0))]
    order = sorted(numbers, key=lambda i: design.terms[i].grouping is not None)
    for number in order:
        grouping, values = design.terms[number].grouping, design.training[number]
        if grouping is None:
            dense.append(roots * (values - counts @ values / counts.sum() if centred else values))
        else:
            codes = grouping.codes(design.table)
            effects.append(by_level(roots * values, codes, len(grouping.levels)))
    x, z = np.hstack(dense), sparse.hstack(effects, format="csr")
    cross = z.T @ x
    gram = np.block([[x.T @ x, cross.T], [cross, (z.T @ z).toarray()]])
    ends = np.cumsum([0, *(design.terms[number].size for number in order)])
    places = {number: np.arange(*ends[order.index(number) :][:2]) for number in numbers}
    beta = np.concatenate([np.empty(0), *(fitted.beta[design.slices[i]] for i in order)])
    return gram, places, beta


def _explained(gram: Floats, own: Ints, other: Ints) -> Floats:
    """Return the cross-products of some columns' projections on others."""
    loadings = gram[np.ix_(own, other)] @ whitening(gram[np.ix_(other, other)], 1e-14)
    return loadings @ loadings.T


def _measures(gram: Floats, own: Ints, other: Ints, beta: Floats) -> Floats:
    whole, explained = gram[np.ix_(own, own)], _explained(gram, own, other)
    root = whitening(whole)
    worst = np.linalg.eigvalsh(root.T @ explained @ root).max(initial=0.0)
    observed = beta @ explained @ beta / max(float(beta @ whole @ beta), 1e-300)
    estimate = np.trace(explained) / max(np.trace(whole), 1e-300)
    return np.clip([worst, observed, estimate], 0.0, 1.0)
