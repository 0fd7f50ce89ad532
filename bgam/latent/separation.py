"""Find terms whose effects the likelihood would send to infinity."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from bgam.errors import Problem, listing
from bgam.latent.criterion import FLAT, Criterion, State
from bgam.latent.likelihood import NormalLikelihood

# Without its prior, a separated effect has an SD of thousands on the link scale, and one that
# only a penalty holds back has an SD of about a hundred.
UNBOUNDED_SD = 30.0


def separation(criterion: Criterion, state: State) -> tuple[Problem, ...]:
    """Describe the separation in the data, if there is any."""
    if isinstance(criterion.likelihood, NormalLikelihood):
        return ()
    spec, design, mode = criterion.spec, criterion.spec.design, state.mode
    flat = criterion.components.unpenalised
    variances = np.square(mode.factor.root[flat]).sum(axis=1)
    if variances.max(initial=0.0) < 1e-4:
        return ()
    if state.weights[-1] > FLAT:
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            weights = np.append(state.weights[:-1], FLAT)
            mode = criterion.likelihood.mode(state.hyper, state.scalars, weights, mode)
    root = criterion.coordinates.change(mode.factor.root[criterion.layout.place].T).T
    labels = []
    for term, where, values in zip(design.terms, design.slices, design.training, strict=True):
        if term.grouping is None:
            centred = values if term.kind == "intercept" else values - values.mean(axis=0)
            variance = np.sum((centred.T @ centred @ root[where]) * root[where]) / len(values)
            if variance > (UNBOUNDED_SD * spec.scale_of(term.predictor)) ** 2:
                labels.append(term)
    named = [term.label for term in labels if term.kind != "intercept"]
    named = named or [term.label for term in labels]
    if not labels:
        return ()
    message = (
        f"Separation in {listing(named)}: some rows are "
        "predicted perfectly (a group with no events, for example), so the data bound this "
        "effect on one side only. Its size comes from the prior under NUTS and is arbitrary "
        "under empirical Bayes. Merge sparse levels, or choose its prior with priors=."
    )
    return (Problem(message, "separation", tuple(named)),)
