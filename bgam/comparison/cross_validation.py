"""Leave-one-out and k-fold cross-validation, of rows or of whole groups.

A row with a case weight stands for so many copies, which are left out one at a time.
"""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

from bgam.arguments import read_seed
from bgam.arrays import Floats, Ints
from bgam.comparison.held_out import HeldOut
from bgam.comparison.psis import FEWEST_DRAWS, leave_out, leave_out_by, log_mean_exp
from bgam.comparison.scores import MOST_COPIES, Scores
from bgam.comparison.tasks import check_executor, run_tasks
from bgam.comparison.units import read_units
from bgam.engines.registry import ENGINES
from bgam.errors import BgamError, listing, warn
from bgam.posterior import NormalPosterior, Posterior, SampledPosterior
from bgam.progress import in_threads
from bgam.results.estimates.quantity import chunks
from bgam.results.reports.idata import NORMAL_SAMPLE, first_draws
from bgam.specification import Specification

# A batch has about this many draws times rows. Series take more, of draws times units, since
# every batch factors their correlations afresh for each draw.
BATCH = 500_000
SERIES_BATCH = 40_000_000
# The sampler's efficiency is judged from about this many coefficients.
WATCHED = 100

type Fold = tuple[Ints, Floats]
"""Some sorted units, and how many copies of each are left out."""


def loo(
    spec: Specification,
    posterior: Posterior,
    group: Any = None,
    *,
    refit: bool | None = None,
    executor: Executor | None = None,
    seed: Any = 0,
    progressbar: bool = True,
) -> tuple[ELPDDataLOO, Scores]:
    """Estimate each unit's log density given all the others."""
    require_likelihood(posterior, "loo()")
    if posterior.size < FEWEST_DRAWS:
        raise BgamError(
            f"loo() needs at least {FEWEST_DRAWS} draws, and this fit has {posterior.size}. "
            "Refit with more."
        )
    if not isinstance(refit, bool | np.bool_ | None):
        raise BgamError(f"refit must be True, False or None, not {refit!r}.")
    check_executor(executor)
    seed, units = read_seed(seed), read_units(spec, group)
    held = HeldOut(spec, units)
    sampled = as_sampled(spec, posterior.normal) if posterior.normal else posterior
    draws = held.draws(sampled)
    size = draws.size
    efficiency = _efficiency(sampled) if size == sampled.size else 1.0
    found = np.empty((3, len(units)))
    taken = np.minimum(units.copies, 1.0)
    # Draws that were moved to have a shape are no posterior. Their weights are the free draws'.
    free = None
    if (normal := posterior.normal) and normal.is_projected:
        free = held.draws(as_sampled(spec, normal.free))

    def score(chosen: Ints) -> None:
        density, share = held.density(draws, chosen), taken[chosen]
        if free is not None:
            found[:, chosen] = leave_out_by(density, held.density(free, chosen) * share)
            return
        if (share == 1).all():
            found[:, chosen] = leave_out(density, efficiency)
            return
        # Less than a copy is all that the posterior can lose, but a whole one is predicted.
        elpd, k, _ = leave_out(density * share, efficiency)
        rest = log_mean_exp(np.fmax(density, -1e300) * (1 - share))
        found[:, chosen] = elpd + rest, k, log_mean_exp(density)

    # A batch of series is too large to hold one for each thread.
    batches = _batches(held, np.arange(len(units)), size)
    in_threads(score, batches, 2 if spec.series is None else np.inf, progressbar)
    elpd, influence, fitted = found
    good_k = min(1 - 1 / np.log10(size), 0.7)
    k, failed = influence.copy(), np.flatnonzero(influence > good_k)
    if units.grouped if refit is None else refit:
        folds = {int(unit): (np.array([unit]), taken[[unit]]) for unit in failed}
        for unit, values in _refits(held, posterior, folds, seed, executor, progressbar).items():
            elpd[unit] = values[0]
        k[failed] = 0.0
    elif len(failed):
        warn(
            f"Importance sampling is unreliable (Pareto k above {good_k:.2f}) for "
            f"{len(failed):,} of {len(units):,} {units.dimension}s: "
            f"{listing(units.labels[failed], 5)}. Pass refit=True to refit without each, or use "
            "kfold()."
        )
    scores = Scores(units, np.arange(len(units)), units.copies, elpd, fitted)
    result = ELPDDataLOO(
        **scores.totals(),
        n_samples=size,
        warning=bool((k > good_k).any()),
        good_k=good_k,
        pareto_k=scores.labelled(k, "pareto_k", additive=False),
        influence_pareto_k=scores.labelled(influence, "pareto_k", additive=False),
        p_loo_i=scores.labelled(fitted - elpd, "p_loo_i"),
    )
    return result, scores


def kfold(
    spec: Specification,
    posterior: Posterior,
    k: int = 10,
    group: Any = None,
    *,
    executor: Executor | None = None,
    seed: Any = 0,
    progressbar: bool = True,
    order: Ints | None = None,
) -> tuple[ELPDDataLOOKFold, Scores]:
    """Refit without each of `k` random folds, and score each copy when its fold is out.

    The units are dealt to the folds in some `order`, by default that of their labels.
    """
    require_likelihood(posterior, "kfold()")
    check_executor(executor)
    seed, units = read_seed(seed), read_units(spec, group)
    most = int(np.ceil(units.copies).sum())
    if not isinstance(k, Integral) or not 2 <= k <= most:
        raise BgamError(
            f"k must be a whole number from 2 to the number of {units.dimension}s, "
            f"{most:,}; got {k!r}."
        )
    if spec.series is not None and not units.grouped:
        raise BgamError(
            f"Folds of single rows would cut through the series of {spec.structure}. Pass "
            "group= to leave out whole series, or use loo(), which predicts each row "
            "from the rest of its series."
        )
    held = HeldOut(spec, units)
    fitted = _log_predictive(held, posterior, np.arange(len(units)))
    order = units.by_label if order is None else order
    folds = _deal(units.copies, order, int(k), np.random.default_rng(seed))
    found = _refits(held, posterior, folds, seed, executor, progressbar)
    unit, copies = map(np.concatenate, zip(*folds.values(), strict=True))
    elpd = np.concatenate([found[number] for number in folds])
    rising = np.argsort(unit, kind="stable")
    scores = Scores(units, unit[rising], copies[rising], elpd[rising], fitted[unit[rising]])
    result = ELPDDataLOOKFold(
        **scores.totals() | {"n_data_points": round(np.maximum(units.copies, 1.0).sum())},
        n_samples=held.draws(posterior).size,
        warning=False,
        good_k=None,
        n_folds=int(k),
        p_kfold_i=scores.labelled(scores.fitted - scores.elpd, "p_kfold_i"),
    )
    return result, scores


def _deal(copies: Floats, order: Ints, k: int, rng: np.random.Generator) -> dict[int, Fold]:
    """Deal the units' copies at random; a fractional weight goes in equal pieces of under 1."""
    pieces = np.ceil(copies).astype(np.int64)
    if pieces.sum() <= max(MOST_COPIES, len(pieces)):
        deck = rng.permutation(np.repeat(order, pieces[order]))
        hands = [np.unique(deck[number::k], return_counts=True) for number in range(k)]
    else:
        counts = np.empty((len(pieces), k), np.int64)
        counts[order] = rng.multinomial(pieces[order], np.full(k, 1 / k))
        hands = [(np.flatnonzero(column), column[column > 0]) for column in counts.T]
    return {n: (own, copies[own] * count / pieces[own]) for n, (own, count) in enumerate(hands)}


def require_likelihood(posterior: Posterior, what: str) -> None:
    """Refuse a fit whose predictions cannot be scored."""
    if not posterior.has_likelihood:
        raise BgamError(
            f"{what} scores a likelihood, and a GEE has none. Test its terms with fit.anova(), "
            "or fit a Model with random effects."
        )
    if posterior.is_prior:
        raise BgamError(
            f"{what} needs a posterior, and these are draws of the prior. Use model.fit(); to "
            "judge the prior, use plot_ppc()."
        )


def as_sampled(spec: Specification, posterior: NormalPosterior) -> SampledPosterior:
    """Draw from a normal approximation, with the family's and the errors' parameters varying too.

    Held at their estimates they would have seen the left-out unit, and flatter its score.
    """
    hyper = {key: values[:NORMAL_SAMPLE] for key, values in posterior.hyper.items()}
    # These draws already vary, together with the coefficients'.
    drawn = {
        *posterior.drawn_keys,
        *(posterior.small_sample.powers if posterior.small_sample else ()),
    }
    if keys := list(posterior.intervals):
        normals = posterior.errors(NORMAL_SAMPLE)
        for parameter in spec.parameters:
            key = parameter.key
            if key in keys and key not in drawn and key not in spec.term_keys:
                with np.errstate(all="ignore"):
                    limits = np.array([posterior.point[key], *posterior.intervals[key][1:]])
                    centre, lower, upper = np.asarray(parameter.unconstrain(limits))
                    sd = (upper - lower) / (2 * 1.96)
                # An estimate at the edge of its range is far from normal, and stays where it is.
                if sd < 1:
                    z = centre + sd * normals[:, keys.index(key)]
                    hyper[key] = np.asarray(parameter.constrain(z))
    beta = first_draws(spec, posterior, NORMAL_SAMPLE)
    return SampledPosterior(method=posterior.method, chains=1, beta=beta, hyper=hyper)


def _efficiency(posterior: Posterior) -> float:
    """Return the mean effective sample size as a share of the draws, as ArviZ takes it."""
    if posterior.chains == 1 or posterior.size < 4 * posterior.chains:
        return 1.0
    beta = posterior.coefficients(slice(None))
    step = max(beta.shape[1] // WATCHED, 1)
    draws = np.vstack([beta[:, ::step].T, *posterior.hyper.values()])
    sizes = array_stats.ess(draws.reshape(len(draws), posterior.chains, -1), method="mean")
    return float(np.nanmean(sizes) / posterior.size)


def _batches(held: HeldOut, chosen: Ints, draws: int) -> list[Ints]:
    """Split units into sorted batches that fit in memory, keeping a series' rows together."""
    series = held.spec.series
    own = BATCH * len(held.units) // len(held.units.codes)
    room = (own if series is None else SERIES_BATCH) // draws
    if series is not None and not held.units.grouped:
        chosen = chosen[np.argsort(series.codes[chosen], kind="stable")]
    return [np.sort(batch) for batch in chunks(chosen, room)]


def _log_predictive(held: HeldOut, posterior: Posterior, chosen: Ints) -> Floats:
    found, draws = np.empty(len(held.units)), held.draws(posterior)
    for batch in _batches(held, chosen, posterior.size):
        # A draw that gives a new row an impossible mean gives it no density.
        found[batch] = log_mean_exp(np.fmax(held.density(draws, batch), -np.inf))
    return found[chosen]


def _refits(
    held: HeldOut,
    posterior: Posterior,
    folds: Mapping[int, Fold],
    seed: int,
    executor: Executor | None,
    progressbar: bool,
) -> dict[int, Floats]:
    """Return the log densities of each fold's units, from the refit without it."""
    # An executor's workers are the parallelism.
    settings = posterior.options | {"progressbar": False, "cores": None if executor is None else 1}
    refit = partial(_refit, held, posterior.method, settings, posterior.is_bayesian)
    elpd, problems = {}, {}
    for number, (values, found) in run_tasks(
        refit, folds, seed=seed, executor=executor, progressbar=progressbar, title="Refitting"
    ):
        elpd[number] = values
        if found:
            problems[number] = found[0]
    if problems:
        warn(
            f"{len(problems)} of {len(folds)} refits had a problem. The first: "
            f"{problems[min(problems)]}"
        )
    return elpd


def _refit(
    held: HeldOut, method: str, settings: dict[str, Any], uses_priors: bool, fold: Fold, seed: int
) -> tuple[Floats, tuple[str, ...]]:
    spec, units, (left_out, copies) = held.spec, held.units, fold
    remaining = np.ones(len(units))
    remaining[left_out] -= copies / units.copies[left_out]
    kept = np.flatnonzero(remaining[units.codes] > 1e-14)
    rest = spec.subset(kept, (spec.copies * remaining[units.codes])[kept])
    without = f"without the {units.dimension}s {listing(units.labels[left_out], 5)}"
    problems: tuple[str, ...] = ()
    if (lost := _lost_term(spec, kept)) is not None:
        reason = f"The data {without} cannot estimate all of {lost!r}"
        remedy = "Merge its rare levels, or make it a random effect."
        if not uses_priors:
            raise BgamError(f"{reason}, so they cannot be predicted. {remedy}")
        problems = (f"{reason}, so their score rests on its prior. {remedy}",)
    try:
        posterior = ENGINES[method].fit(rest, seed, **settings)
    except (BgamError, np.linalg.LinAlgError) as error:
        raise BgamError(f"The model cannot be refitted {without}: {error}") from error
    if posterior.sampled and posterior.latent is not None:
        # The left-out rows' values are integrated out, so any number can hold their place.
        latent = np.zeros((posterior.size, len(units.codes)))
        latent[:, kept] = posterior.latent
        posterior = replace(posterior.sampled, latent=latent)
    problems += tuple(problem.message for problem in posterior.problems)
    return _log_predictive(held, posterior, left_out), problems


def _lost_term(spec: Specification, kept: Ints) -> str | None:
    """Name the first parametric term that some rows leave empty or redundant, if there is one."""
    design = spec.design
    for predictor in design.predictors:
        labels, blocks = [], []
        for term, values in zip(design.terms, design.training, strict=True):
            if term.predictor == predictor and term.kind in ("intercept", "parametric"):
                labels += [term.label] * term.width
                blocks.append(values[kept])
        if blocks:
            matrix = np.hstack(blocks)
            own = np.abs(np.linalg.qr(matrix, mode="r").diagonal())
            lost = own <= 1e-12 * np.linalg.norm(matrix, axis=0)[: len(own)]
            if lost.any():
                return labels[lost.argmax()]
    return None
