"""Whether the priors rule the data out, or expect what no data like them could show."""

import numpy as np

from bgam.arrays import Floats
from bgam.design.terms.term import Term
from bgam.diagnostics.censoring import censor
from bgam.diagnostics.finding import Finding
from bgam.diagnostics.replicates import replicate
from bgam.diagnostics.statistics import evaluate
from bgam.document import number
from bgam.errors import BgamError
from bgam.latent.coordinates import Coordinates
from bgam.posterior import Posterior
from bgam.results.estimates.linear_forms import linear_predictors
from bgam.specification import Specification, null_key, unpenalised_key

# A linear predictor is absurd this far outside the data's range: by a factor of 1,000 on a link
# without units, or else by this many prior scales.
FACTOR, SCALES = 1000.0, 100.0
# The priors are absurd if this share of their predictions is.
OFTEN = 0.25
# A smooth's line undoes the prior chosen for its curve if it is this many times as large.
DWARFS = 50.0
# How many draws, and how many rows, are enough to tell.
SOME = 400


def prior_findings(spec: Specification, posterior: Posterior) -> list[Finding]:
    """Judge the draws of a prior fit."""
    rows, draws = _spaced(len(spec.copies)), _spaced(posterior.size)
    sizes = _sizes(spec, posterior.coefficients(slice(None))[draws], rows)
    eta = linear_predictors(spec, posterior, rows, draws)["mu"]
    try:
        statistics = _statistics(spec, posterior)
    except BgamError as error:
        conflicts = [str(error)]
    else:
        conflicts = _conflicts(spec, statistics) or _absurd(spec, eta, sizes)
        conflicts = conflicts or _absurd_noise(spec, statistics["SD"])
    found = [(spec.response.label, message) for message in conflicts]
    found += _forgotten_lines(spec, sizes)
    return [Finding("prior_predictive", term, message) for term, message in found]


def _spaced(size: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, SOME)).astype(np.int64)


def _sizes(spec: Specification, beta: Floats, rows: np.ndarray) -> dict[str, float]:
    """Return the typical root-mean-square effect that each key of ``priors=`` lets through."""
    design, coordinates = spec.design, Coordinates(spec)
    delta = coordinates.to_delta(beta)

    def effect(term: Term, where: slice, values: Floats, beta: Floats) -> Floats:
        own = beta[:, where].reshape(len(beta), -1, term.width)
        if term.grouping is None:
            return own[:, 0] @ values[rows].T
        return np.einsum(
            "drc,rc->dr", own[:, term.grouping.codes(design.table)[rows]], values[rows]
        )

    def size(places: np.ndarray | list[int]) -> float:
        alone = np.zeros(design.size)
        alone[places] = 1.0
        change, eta = coordinates.change(delta * alone), np.zeros((len(beta), len(rows)))
        for term, where, values in zip(design.terms, design.slices, design.training, strict=True):
            if term.predictor == "mu" and change[:, where].any():
                eta += effect(term, where, values, change)
        return float(np.median(np.sqrt(np.mean(eta**2, axis=1))))

    keys = {unpenalised_key("mu"): coordinates.standard["mu"]}
    keys |= {block.term.label: block.index.ravel() for block in coordinates.blocks}
    named = {name: list(spec.places(name)) for name in (*spec.named_priors, *spec.nulls)}
    return {key: size(places) for key, places in (keys | named).items()}


def _statistics(spec: Specification, posterior: Posterior) -> dict[str, Floats]:
    """Return the mean and the SD of the data, each followed by those of the prior's replicates."""
    found = replicate(spec, posterior, "fitted", None, None)
    found = censor(found, spec.response, np.zeros(len(spec.copies)), np.random.default_rng(0))
    return {name: np.array(evaluate(found, name.lower())) for name in ("mean", "SD")}


def _conflicts(spec: Specification, statistics: dict[str, Floats]) -> list[str]:
    """Say if the data's mean or SD is one that the prior almost never produces."""
    messages = []
    for name, (observed, *values) in statistics.items():
        low, high = np.nanquantile(values, [0.001, 0.999], method="nearest")
        # Priors that expect more spread than the data have are merely vague.
        if observed > high or (observed < low and name == "mean"):
            messages.append(
                f"The {name} of {spec.response.label} is {number(observed)}, and the priors put it "
                f"between {number(low)} and {number(high)}. Widen or move them with priors=."
            )
    return messages


def _absurd(spec: Specification, eta: Floats, sizes: dict[str, float]) -> list[str]:
    """Say if the priors often predict far beyond anything in the data."""
    family, response = spec.family, spec.response
    seen = family.start(response)
    if family.has_trials:
        # Single trials do not show how rare the event is.
        share = np.average(response.y, weights=spec.counts)
        seen = np.append(seen, family.link.link(np.clip(share, 1e-12, 1 - 1e-12)))
    unitless = family.link.unitless
    margin = np.log(FACTOR) if unitless else SCALES * spec.prior_scale
    share = np.mean((eta < seen.min() - margin) | (eta > seen.max() + margin))
    if share < OFTEN:
        return []
    far = f"{margin:.3g} beyond the data's range on the {family.link.name} scale"
    widest = max(sizes, key=sizes.__getitem__)
    return [
        f"The priors expect absurd values of {response.label}: {share:.0%} of their predictions "
        f"are more than {far}. That does little harm where the data are informative. If they are "
        f"few, narrow the priors with priors=, starting with {widest!r}."
    ]


def _absurd_noise(spec: Specification, sds: Floats) -> list[str]:
    """Say if the priors often expect a scatter that their mean is too modest to explain."""
    keys = [*(unpenalised_key(p.name) for p in spec.modelled), *spec.family_keys]
    share = np.mean(~(sds[1:] <= FACTOR * sds[0]))  # An SD that overflowed counts too.
    # On a link without units, a mean that passed as ordinary can scatter that widely by itself.
    if spec.family.link.unitless or not keys or not sds[0] or share < OFTEN:
        return []
    return [
        f"The priors expect absurd noise in {spec.response.label}: {share:.0%} of their data sets "
        f"have over {FACTOR:,.0f} times its SD. That does little harm where the data are "
        f"informative. If they are few, narrow the priors with priors=, starting with {keys[0]!r}."
    ]


def _forgotten_lines(spec: Specification, sizes: dict[str, float]) -> list[tuple[str, str]]:
    """Name the smooths whose curvature the user held far tighter than their default line."""
    chosen, found = spec.chosen_keys, []
    for term in spec.design.terms:
        key = null_key(term.label)
        if key in spec.named_priors or not chosen & {p.key for p in term.penalties}:
            continue
        if sizes.get(key, 0.0) > DWARFS * sizes[term.label]:
            message = (
                f"The prior given to {term.label} holds its curvature to about "
                f"{number(sizes[term.label])}, but its straight line keeps the default, and is "
                f"about {number(sizes[key])} in size. To narrow that too, give {key!r} a prior."
            )
            found.append((term.label, message))
    return found
