"""The summary of a fit."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bgam.document import Body, Document, number
from bgam.engines.empirical.satterthwaite import smoothing_parameters
from bgam.engines.registry import ENGINES
from bgam.posterior import NormalPosterior, Posterior
from bgam.results.estimates.linear_forms import point_predictors
from bgam.results.reports import tables
from bgam.results.reports.significance import Tests, marginal_tests
from bgam.results.reports.wording import explained, legend, priors
from bgam.sizing.misfit import limiting_bases
from bgam.specification import Specification
from bgam.survival.nodes import timeless

# Of the fits that `Model.fit` does not make.
TITLES = {"prior": "Draws from the prior", "gee": "Generalized estimating equations"}


def term_tables(spec: Specification, posterior: Posterior) -> dict[str, pd.DataFrame]:
    """Compute each term's edf and, for a normal approximation, every test against zero."""
    found = {"edf": tables.edf(spec, posterior).to_frame()}
    if normal := posterior.normal:
        tests = Tests(spec, normal)
        found |= {
            "coefficients": tests.coefficients(),
            "marginal": marginal_tests(spec, posterior),
            "smooths": tests.smooths(),
        }
    return found


def summary(
    spec: Specification, posterior: Posterior, terms: Mapping[str, pd.DataFrame], prob: float
) -> Document:
    """Assemble the report from the fit and its `term_tables`."""
    design, edf, percent = spec.design, terms["edf"]["edf"], f"{100 * prob:g}%"
    hyperparameters = tables.hyperparameters(spec, posterior, prob)
    lambdas = [f"lambda[{p.label}]" for term in design.terms for p in term.penalties]
    hyperparameters = hyperparameters.drop(lambdas, errors="ignore").dropna(axis=1, how="all")
    penalised = np.array([term.kind in ("smooth", "random") for term in design.terms], bool)
    smooths = edf[penalised].to_frame()
    method, count = posterior.method, 1
    if posterior.is_pooled:
        method, count = terms["pooled"]["method"].iloc[0], len(terms["pooled"])
        coefficients = tables.pooled_coefficients(spec, posterior, terms, prob)
        overall = [
            f"Intervals are {percent}, and allow for the differences between the imputations, by "
            "Rubin's rules. from_imputation is the share of a coefficient's variance that they add."
        ]
    else:
        smooths.insert(0, "size", np.array([t.dimension for t in design.terms])[penalised])
        coefficients = tables.coefficients(spec, posterior, tables.parametric(design), prob)
        if normal := posterior.normal:
            coefficients["p_value"] = terms["coefficients"]["p_value"]
            smooths = smooths.join(terms["smooths"])
            overall = _criteria(spec, normal, percent)
        else:
            overall = _sampling(spec, posterior, percent)
    if spec.known_priors:
        overall = [f"Total edf: {number(edf.sum())}", *overall, *legend(spec)]
    else:
        del smooths["edf"]
    notes = [*design.notes, *(n for p in spec.term_priors for n in p.notes), *posterior.notes]
    # A latent process is part of each row's predictor, which the coefficients do not give.
    if posterior.has_likelihood and not (posterior.is_prior or posterior.is_pooled or spec.latent):
        etas = point_predictors(spec, posterior)
        notes += limiting_bases(timeless(spec), posterior.typical(), etas)
    uses_priors = ENGINES[method].uses_priors if method in ENGINES else posterior.is_prior
    sections: list[tuple[str, Body]] = [
        ("", describe_model(spec, count)),
        ("Coefficients", coefficients),
        ("Smooths and random effects", smooths),
        ("Hyperparameters", explained(spec, hyperparameters)),
        ("Priors", priors(spec) if uses_priors else ()),
        ("", overall),
        ("Notes", tuple(notes)),
        ("Problems", [problem.message for problem in posterior.problems]),
    ]
    title = TITLES.get(method) or ENGINES[method].title
    return Document(title + f", pooled over {count} imputations" * (count > 1), sections)


def deviance_explained(posterior: NormalPosterior) -> float:
    """Return the share of the null deviance that the model removes, or NaN if there is none."""
    null = posterior.criteria.get("null_deviance", 0.0)
    return 1 - posterior.criteria["deviance"] / null if null > 0 else math.nan


def criterion_name(spec: Specification, posterior: NormalPosterior) -> str:
    """Name what the fit minimised: GCV becomes UBRE where the scale is known."""
    known_scale = posterior.by_prediction_error and not tables.has_scale(spec)
    return "UBRE" if known_scale else posterior.method.upper()


def describe_model(spec: Specification, data_sets: int = 1) -> list[str]:
    """State the formula, family and rows of a model, a line each."""
    design = spec.design
    lines = [f"Formula: {formula}" for formula in design.formulas]
    if spec.family.has_response:
        lines.append(f"Family: {spec.family.describe(spec.response)}")
    if design.weights is not None:
        lines.append(f"Weights: {design.weights}")
    if spec.structure is not None:
        visits = f", with an SD for each {spec.visit}" if spec.visit else ""
        lines.append(f"{'Latent process' if spec.latent else 'Errors'}: {spec.series}{visits}")
    if spec.like_mgcv:
        lines.append("Like: mgcv")
    if design.sizes:
        chosen = "; ".join(f"{label} {size}" for label, size in design.sizes.items())
        lines.append(f"Sizes chosen: {chosen}")
    rows = f"Rows: {len(spec.response.y) // data_sets:,}"
    if design.dropped_rows:
        causes = ", ".join(f"{count:,} in {name}" for name, count in design.dropped.items())
        rows += f" used, {design.dropped_rows:,} dropped for missing values ({causes})"
    groups = {t.grouping.label: len(t.grouping.levels) for t in design.terms if t.grouping}
    return [*lines, rows, *(f"Levels of {label}: {count:,}" for label, count in groups.items())]


def _criteria(spec: Specification, posterior: NormalPosterior, percent: str) -> list[str]:
    criteria, lines = posterior.criteria, []
    if tables.has_scale(spec) and "scale" in criteria:
        lines.append(f"Scale: {number(criteria['scale'], 5)}")
    if math.isfinite(share := deviance_explained(posterior)):
        lines.append(f"Deviance explained: {round(share, 3) + 0.0:.1%}")
    if "aic" in criteria:
        lines.append(f"AIC: {criteria['aic']:.2f} (log-likelihood {criteria['loglik']:.2f})")
    if "score" in criteria:
        lines.append(f"{criterion_name(spec, posterior)} score: {number(criteria['score'], 5)}")
    text = f"Intervals are {percent}."
    if not posterior.has_likelihood:
        return [*lines, f"{text} They and the tests use the sandwich covariance."]
    smooth = smoothing_parameters(spec).any()
    if smooth and posterior.smoothing_uncertainty:
        text += " They allow for the smoothness being estimated; the tests of smooths do not."
    elif smooth:
        text += " They and the tests take the smoothness as known."
    if posterior.small_sample is not None:
        df = "Satterthwaite's" if posterior.small_sample.axes.size else "the residual"
        text += f" Coefficients have Student's t distribution, with {df} degrees of freedom."
    if smooth and not spec.like_mgcv:
        text += ' Model(like="mgcv") gives mgcv\'s numbers.'
    return [*lines, text]


def _sampling(spec: Specification, posterior: Posterior, percent: str) -> list[str]:
    lines = []
    if tables.has_scale(spec) and not posterior.is_prior:
        lines.append(f"Scale: {number(tables.scale(spec, posterior), 5)}")
    return lines + describe_chains(posterior.chains, posterior.size, posterior.convergence, percent)


def describe_chains(chains: int, size: int, found: Mapping[str, float], percent: str) -> list[str]:
    """State how many draws there are, and what their checks `found`."""
    lines = [f"Draws: {chains} x {size // chains:,}"]
    if found:
        lines.append(
            f"Convergence: {found['divergences']:.0f} "
            f"divergence{'s' * (found['divergences'] != 1)}, largest R-hat "
            f"{found['r_hat']:.3f}, smallest bulk ESS {found['ess_bulk']:,.0f}"
        )
    return [*lines, f"Estimates are means of the draws; intervals are {percent} and equal-tailed."]
