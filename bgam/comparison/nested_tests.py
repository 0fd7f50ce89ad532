"""Tests between nested empirical-Bayes fits: analysis of deviance and likelihood ratios."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import pandas as pd
from scipy import special

from bgam.comparison.nesting import is_nested, random_labels, same_fixed_effects
from bgam.latent.coordinates import Coordinates
from bgam.posterior import NormalPosterior
from bgam.specification import Specification

# With fewer extra degrees of freedom the two fits are one, and any p-value is an artefact.
LEAST_DF = 0.25


@dataclass(frozen=True, eq=False)
class Candidate:
    """An empirical-Bayes fit in a comparison."""

    spec: Specification
    posterior: NormalPosterior

    @property
    def residual_df(self) -> float:
        """The rows less the trace of ``2F - F^2`` and the AIC's correction for smoothing."""
        scalars = sum(p.key not in self.spec.term_keys for p in self.spec.parameters)
        correction = self.posterior.criteria["df"] - scalars - self.posterior.edf.sum()
        return float(self.spec.copies.sum() - self.posterior.reference_df.sum() - correction)

    @property
    def plain(self) -> bool:
        """Whether the family has no parameter but a scale, so that deviances can be subtracted."""
        spec = self.spec
        others = set(spec.family_keys) - {spec.family.dispersion}
        return not (others or spec.modelled or spec.response.status is not None)

    @cached_property
    def parameters(self) -> int:
        """The number of parameters of the marginal likelihood."""
        spec = self.spec.without_priors()
        return len(spec.parameters) + len(Coordinates(spec).unpenalised)

    def shares_marginal(self, other: Candidate) -> bool:
        """Tell whether the two marginal likelihoods can be compared."""
        kinds = {self.posterior.maximised, other.posterior.maximised}
        return kinds == {"full"} or (
            kinds == {"restricted"} and same_fixed_effects(self.spec, other.spec)
        )


class Ladder:
    """Fits in order of size, with the pairs in which the first is nested in the second."""

    def __init__(self, fits: Mapping[str, Candidate]) -> None:
        sizes = {name: (f.spec.design.size, len(f.spec.parameters)) for name, f in fits.items()}
        self.fits = {name: fits[name] for name in sorted(fits, key=sizes.__getitem__)}
        self.pairs = [
            (a, b)
            for (a, small), (b, large) in combinations(self.fits.items(), 2)
            if is_nested(small.spec, small.posterior, large.spec)
        ]

    def deviance(self) -> pd.DataFrame:
        """Test each fit against the largest one nested in it with the same random structure."""
        fits = self.fits
        pairs = [
            (a, b)
            for a, b in self.pairs
            if fits[b].spec.series is None
            and random_labels(fits[a].spec) == random_labels(fits[b].spec)
            and fits[a].spec.family_fixed == fits[b].spec.family_fixed
        ]
        names = [name for name in fits if any(name in pair for pair in pairs)]
        plain = all(fits[name].plain for name in names)
        criteria = {name: fits[name].posterior.criteria for name in names}
        deviance = {n: c["deviance"] if plain else -2 * c["loglik"] for n, c in criteria.items()}
        rows: dict[str, dict[str, object]] = {
            name: {"resid_df": fits[name].residual_df, "deviance": deviance[name]} for name in names
        }
        for b, a in {b: a for a, b in pairs}.items():
            df, change = fits[a].residual_df - fits[b].residual_df, deviance[a] - deviance[b]
            rows[b] |= {"against": a, "df": df, "change": change}
            if df >= LEAST_DF and plain and not fits[b].spec.known_scale:
                # The scale comes from the fullest model that holds both.
                holders = [fits[b], *(fits[c] for inner, c in pairs if inner == b)]
                fullest = min(holders, key=lambda fit: fit.residual_df)
                ratio = max(change, 0.0) / df / fullest.posterior.criteria["scale"]
                rows[b] |= {"F": ratio, "p_value": special.fdtrc(df, fullest.residual_df, ratio)}
            elif df >= LEAST_DF:
                scale = criteria[b]["scale"] if plain else 1.0
                rows[b]["p_value"] = special.chdtrc(df, max(change, 0.0) / scale)
        table = _frame(rows, ["resid_df", "deviance", "against", "df", "change", "F", "p_value"])
        return table if table["F"].notna().any() else table.drop(columns="F")

    def likelihood_ratios(self) -> pd.DataFrame:
        """Test fits with random effects or correlated errors by their marginal likelihoods."""
        rows = {}
        for a, b in self.pairs:
            small, large = self.fits[a], self.fits[b]
            mixed = large.spec.series is not None or random_labels(large.spec)
            if mixed and small.shares_marginal(large) and large.parameters > small.parameters:
                df = large.parameters - small.parameters
                gain = small.posterior.criteria["score"] - large.posterior.criteria["score"]
                statistic = max(2 * gain, 0.0)
                p = special.chdtrc(df, statistic)
                rows[b] = {"against": a, "df": df, "chi_square": statistic, "p_value": p}
        return _frame(rows, ["against", "df", "chi_square", "p_value"])


def _frame(rows: Mapping[str, Mapping[str, object]], columns: list[str]) -> pd.DataFrame:
    index = pd.Index(list(rows), name="model")
    return pd.DataFrame(list(rows.values()), index=index, columns=columns)
