"""Whether the posterior would move if a prior were a little stronger or weaker.

Raising a prior to the power ``a`` changes the posterior mean of any quantity, at ``a = 1``, at the
rate of that quantity's covariance with the log prior. So no refit is needed.
"""

from collections.abc import Iterator

import numpy as np

from bgam.arrays import Floats
from bgam.diagnostics.finding import Finding
from bgam.latent.coordinates import Coordinates
from bgam.posterior import SampledPosterior
from bgam.results.parameters import log_priors
from bgam.specification import Specification

# Limits on the rate of change of a mean, in posterior SDs, and of a log SD. A normal prior that
# supplies all the information has a rate of 0.5 for the second, and one that supplies half, 0.25.
SHIFT, SPREAD = 0.5, 0.25


def sensitivity_findings(spec: Specification, posterior: SampledPosterior) -> list[Finding]:
    """Name the priors that decide a coefficient or, if the user chose them, their own quantity."""
    design = spec.design
    fixed = [i for i, term in enumerate(design.terms) if term.grouping is None]
    standard = {i: _standardised(posterior.beta[:, design.slices[i]]) for i in fixed}
    findings = []
    for name, label, log_prior, own in _priors(spec, posterior):
        moved = {design.terms[i].label: _rates(standard[i], log_prior)[0] for i in fixed}
        spread = 0.0
        if own is not None:
            moved[name], spread = _rates(_standardised(own.reshape(len(own), -1)), log_prior)
        target = max(moved, key=moved.__getitem__, default=name)
        if moved.get(target, 0.0) > SHIFT:
            seen = f"would move {target} by about {moved[target] / 2:.1f} posterior SDs"
        elif spread > SPREAD:
            seen = "would widen its interval markedly, as it says more than the data do"
        else:
            continue
        message = (
            f"The result depends on the prior of {name}: halving that prior's weight {seen}. "
            "Make sure that the prior says what you know, and refit with a wider one in priors=."
        )
        findings.append(Finding("prior_sensitivity", label or target, message))
    return findings


def _priors(
    spec: Specification, posterior: SampledPosterior
) -> Iterator[tuple[str, str | None, Floats, Floats | None]]:
    """Yield each prior's name, term and log density, and its quantity if the user chose it."""
    design = spec.design
    owners = {p.label: term.label for term in design.terms for p in term.penalties}
    for p in spec.parameters:
        draws = posterior.hyper[p.key]
        chosen = p.key not in spec.joint_keys and p.key in spec.chosen_keys
        label = owners.get(str(p.label), p.key)
        yield p.key, label, np.asarray(p.log_prior(draws)), p.unconstrain(draws) if chosen else None
    coordinates = Coordinates(spec)
    densities = log_priors(coordinates, posterior.beta)
    terms = np.repeat([term.label for term in design.terms], [term.size for term in design.terms])
    named = np.isin(coordinates.unpenalised, list(spec.coefficient_priors))
    delta = coordinates.to_delta(posterior.beta) if spec.named_priors else posterior.beta
    for name in spec.named_priors:
        places = spec.places(name)
        density = densities[:, np.searchsorted(coordinates.unpenalised, places)].sum(axis=1)
        yield name, str(terms[places[0]]), density, delta[:, places]
    yield "the unpenalised coefficients", None, densities[:, ~named].sum(axis=1), None


def _standardised(draws: Floats) -> Floats:
    return (draws - draws.mean(axis=0)) / np.maximum(draws.std(axis=0), 1e-300)


def _rates(standard: Floats, log_prior: Floats) -> tuple[float, float]:
    """Return the largest rates of change of some columns' means and log SDs, net of their noise."""
    centred = np.nan_to_num(log_prior - np.mean(log_prior)) * np.ones(len(standard))
    # Two Monte Carlo errors, if a quarter of the draws are effective.
    noise = 4 * centred.std() / np.sqrt(len(centred))
    shift = np.abs(centred @ standard).max() / len(centred)
    spread = np.abs(centred @ np.square(standard)).max() / (2 * len(centred))
    return float(shift - noise), float(spread - noise)
