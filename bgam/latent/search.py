"""Find the minimum of a criterion: a start, Newton's method, and a look for better optima."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from bgam.arrays import Bools, Floats
from bgam.correlation.series.distance import DistanceSeries
from bgam.errors import BgamError
from bgam.latent.criterion import Criterion
from bgam.latent.factorisation import Factorisation
from bgam.latent.heteroscedastic import may_lack_mode
from bgam.latent.likelihood import GeneralLikelihood, NormalLikelihood
from bgam.latent.model import Differentiated, State
from bgam.latent.serial_derivatives import DIFFERENCE, are_many

LONGEST_STEP = 2.5
# How far an unconstrained hyperparameter may move from its start: a factor of 1e9.
REACH = 21.0
# Effects' correlations stop short of 1 once so little is to be gained. Any nearer, the precision is
# so large that rounding spoils the Hessian, and the intervals depend on the order of the rows.
SINGULAR = 5e-5
# The most steps with the exact Hessian, after a search with the average information.
EXACT_STEPS = 20
# The least tolerance where traces are differenced, and in a hurry where they are probed too.
COUPLED, STEERED = 1e-6, 1e-3
# Such a search first takes so many steps that need no Hessian.
RESCALINGS = 3
SHIFTS = np.arange(-16, 16.1, 0.5)
# The strengths at which a likelihood is steadied. Beyond FIRM, only if there is no other start.
STEADYINGS, FIRM = (0.0, 1.0, 8.0, 64.0, np.inf), 8.0
# The next is tried once the mode has been lost so often.
PATIENCE = 10
# Two modes are about to merge if, in some direction, the observed precision is less than this
# share of the expected.
NEAR_FOLD = 0.3
# A second search starts with each log tau this much lower.
STIFFER = 3.0


class NoStartError(BgamError):
    """The criterion is not defined at its starting values."""


def minimise(
    criterion: Criterion, tolerance: float = 1e-9, start: Differentiated | Floats | None = None
) -> tuple[Differentiated, bool]:
    """Return the best state found, and whether Newton's method converged there.

    `tolerance` bounds the decrease that a further step is predicted to bring. `start` is where
    a rougher search ended: its state if it was of this criterion, and else its `z`.

    The mode may lie on a link's limit, or another predictor's may vanish or run off. The search
    is then repeated, with the likelihood steadied as little as will do.
    """
    likelihood = criterion.model.likelihood
    if not (strengths := _strengths(criterion)):
        return _past_folds(criterion, tolerance, *_search(criterion, tolerance, start))
    assert isinstance(likelihood, GeneralLikelihood)
    least = start.mode.steadying if isinstance(start, Differentiated) else likelihood.steadying
    best, converged = None, False
    for strength in (s for s in strengths if s >= least):
        likelihood.steady(strength)
        likelihood.patience, criterion.wary = PATIENCE, True
        try:
            best, converged = _search(criterion, tolerance, start)
        except NoStartError:
            if best is None and strength == strengths[-1]:
                raise
        finally:
            likelihood.patience, criterion.wary, start = np.inf, False, None
        if best is not None and (converged or strength >= FIRM):
            break
    assert best is not None
    likelihood.steady(best.mode.steadying)
    return best, converged


def _past_folds(
    criterion: Criterion, tolerance: float, state: Differentiated, converged: bool
) -> tuple[Differentiated, bool]:
    """Search again if need be, where the likelihood is not concave.

    Where two modes nearly merge, the observed information nears zero and Laplace's approximation
    has a narrow dip that the integral lacks. The expected information has none. But mgcv's
    criterion has the dips, so for its fits the lower of two minima counts.
    """
    model, likelihood = criterion.model, criterion.model.likelihood
    if type(likelihood) is not GeneralLikelihood or likelihood.expects or criterion.method == "gcv":
        return state, converged
    if not likelihood.may_fold(state.scalars, state.mode):
        return state, converged
    if not criterion.spec.like_mgcv or criterion.method == "posterior":
        factors = model.expected(state)[1], state.mode.factor
        ratios = np.linalg.solve(*(factor.root[: model.layout.border] for factor in factors))
        if np.linalg.svdvals(ratios).max(initial=1.0) ** -2 < NEAR_FOLD:
            likelihood.expect(True)
            # There may be no mode at the usual start, if the first search began elsewhere.
            for start in (None, state.z):
                with suppress(NoStartError):
                    return _search(criterion, tolerance, start)
            likelihood.expect(False)
    elif not criterion.spec.family.link.is_identity:  # Heavy tails alone seldom make a dip.
        taus = np.array([p.name == "tau" for p in criterion.spec.parameters], bool)
        with suppress(NoStartError):
            other, settled = _search(criterion, tolerance, criterion.centre - STIFFER * taus)
            if settled and (other.value < state.value - 1e-4 or not converged):
                return other, True
    return state, converged


def steadied_at(criterion: Criterion, z: Floats) -> State:
    """Evaluate a criterion, with the likelihood steadied if it has no mode there."""
    likelihood = criterion.model.likelihood
    for strength in _strengths(criterion):
        assert isinstance(likelihood, GeneralLikelihood)
        likelihood.steady(strength)
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            return criterion.at(z)
    return criterion.at(z)


def _strengths(criterion: Criterion) -> tuple[float, ...]:
    """List the strengths at which to steady a likelihood; none if that cannot help."""
    spec = criterion.spec
    if type(criterion.model.likelihood) is not GeneralLikelihood:
        return ()  # The others integrate, and need no joint mode.
    if may_lack_mode(spec):
        # No gentle pull holds a spread that collapses.
        return () if spec.like_mgcv and criterion.method != "posterior" else (0.0, np.inf)
    return STEADYINGS if spec.modelled or spec.family.walls else ()


def _search(
    criterion: Criterion, tolerance: float, start: Differentiated | Floats | None
) -> tuple[Differentiated, bool]:
    tolerance = max(tolerance, COUPLED if criterion.model.layout.groups else 0.0)
    criterion.hurried, final = are_many(criterion.model) or criterion.probed, max(tolerance, 1e-8)
    tolerance = max(tolerance, STEERED if criterion.probed else 0.0)
    with np.errstate(all="ignore"):
        if not isinstance(start, Differentiated):
            criterion.centre, criterion.alone = _start(criterion), False
            if start is None:
                start = _nearer(criterion) if criterion.model.layout.groups else criterion.centre
            start = _first(criterion, start)
        centre = criterion.centre
        best, converged = descend(criterion, start, centre, tolerance)
        for _ in range(3 if converged or not criterion.wary else 0):
            before = best.value
            others = [] if criterion.alone else list(_other_basins(criterion, best, centre))
            for z in [*_released_together(criterion, best, centre), *others]:
                with suppress(np.linalg.LinAlgError):
                    other = criterion.differentiate(criterion.at(z, best))
                    other, settled = descend(criterion, other, centre, tolerance)
                    lower = other.value < best.value - max(1e-4, tolerance)
                    if lower and (settled or not criterion.wary):
                        best, converged = other, settled
            criterion.alone = converged and not others and best.value == before
            if best.value == before:
                break
        if (restart := _without_constant_process(criterion, best)) is not None:
            with suppress(np.linalg.LinAlgError):
                other = criterion.differentiate(criterion.at(restart, best))
                other, settled = descend(criterion, other, centre, tolerance)
                if other.value < best.value + 1e-4:
                    best, converged = other, settled
        if criterion.hurried and not (criterion.probed and final >= STEERED):
            criterion.hurried, converged = False, False
            with suppress(np.linalg.LinAlgError):
                exact = criterion.differentiate(criterion.at(best.z, best))
                best, converged = descend(criterion, exact, centre, final, EXACT_STEPS)
    return best, converged


def _first(criterion: Criterion, z: Floats) -> Differentiated:
    try:
        start = criterion.differentiate(criterion.at(z))
        guarded = criterion.method != "posterior" and criterion.guarded
        return _from_inside(criterion, start) if guarded else start
    except np.linalg.LinAlgError as error:
        family, remedy = criterion.spec.family, "Simplify the formula."
        if family.walls:
            remedy = "This link lets the mean leave its range, so try the log or the logit link."
        if criterion.method != "posterior" and may_lack_mode(criterion.spec):
            remedy = (
                "The random effects can pass through some rows while another formula takes "
                "those rows' spread to zero, so there may be no mode. Use fit('nuts')."
            )
        raise NoStartError(
            f"The {family.name} model with the {family.link.name} link could not be fitted "
            f"from its starting values: {error}. {remedy}"
        ) from None


def _without_constant_process(criterion: Criterion, state: State) -> Floats | None:
    """Restart with the nugget alone, if the range has grown beyond the data's times.

    The process then tends to a constant in each series. If an intercept absorbs that, REML cannot
    see its variance, and whatever value the search has left it at would widen the intervals.
    """
    series, hyper = criterion.spec.series and criterion.spec.series.unscaled, state.hyper
    if not isinstance(series, DistanceSeries) or not series.structure.nugget:
        return None
    span = float(np.ptp(series.timeline.times))
    if criterion.method == "posterior" or hyper["range"] < span:
        return None
    noise = hyper["sigma"] * np.sqrt(hyper["nugget"])
    return criterion.model.unconstrain({**hyper, "sigma": noise, "range": span, "nugget": 1 - 1e-8})


def _from_inside(criterion: Criterion, start: Differentiated) -> Differentiated:
    """Approach the optimum behind a barrier that fades.

    Once an effect's SD nears zero its correlations stop mattering, so a search that gets there
    with a correlation of the wrong sign would never come back.
    """
    state = start
    for criterion.barrier in (0.5, 0.02, 0.0):
        try:
            state = criterion.differentiate(criterion.at(state.z, state))
        except np.linalg.LinAlgError:
            # On separated data a descent can end where rounding decides whether there is a mode.
            state = criterion.differentiate(criterion.at(start.z, start))
        if criterion.barrier:
            state, _ = descend(criterion, state, start.z, criterion.barrier / 10)
    return state


def _start(criterion: Criterion) -> Floats:
    """Start where each penalty takes away about half of its coordinates' information."""
    spec, likelihood = criterion.spec, criterion.model.likelihood
    z = criterion.model.unconstrain({p.key: p.start for p in spec.parameters})
    hyper, _, scalars = criterion.model.constrain(z)
    if isinstance(likelihood, NormalLikelihood):
        information = likelihood.cross_products(hyper).system.diagonal() / hyper["sigma"] ** 2
    else:
        working = likelihood.stable_weights(criterion.model.layout.offsets, scalars)
        information = likelihood.diagonal_gram(working).diagonal()
    logs: dict[str, list[Floats]] = {}
    for block, part in criterion.model.components.terms:
        entries = np.diagonal(block.matrices, axis1=1, axis2=2)
        # Only the components with a diagonal belong to a tau.
        entries = entries[entries.any(axis=1)]
        for penalty, entry in zip(block.term.penalties, entries, strict=True):
            ratios = np.log(entry / information[part.index].mean(axis=0))
            logs.setdefault(penalty.key, []).append(ratios[np.isfinite(ratios)])
    for j, parameter in enumerate(spec.parameters):
        ratios = np.concatenate([[], *logs.get(parameter.key, [])])
        if ratios.size and parameter.lower < (tau := np.exp(ratios.mean() / 2)) < parameter.upper:
            z[j] = parameter.unconstrain(tau)
    return z


def _nearer(criterion: Criterion) -> Floats:
    """Improve the start, by setting each variance to its sum of squares over its edf.

    Far from the minimum, that saves many of Newton's steps, which are dear with so many levels.
    """
    model, z, at = criterion.model, criterion.centre.copy(), None
    components, likelihood, keys = model.components, model.likelihood, model.keys
    owners = np.zeros((len(z), components.count))
    for block, part in components.terms:
        if block.diagonal or part.field:
            owners[:, part.weights] = np.array(keys)[:, None] == [
                p.key for p in block.term.penalties
            ]
    with suppress(np.linalg.LinAlgError):
        for _ in range(RESCALINGS):
            at = criterion.at(z, at)
            first, delta = at.mode.factor.shrinkage(), at.mode.delta
            edfs = at.weights * (components.log_det(at.weights)[1] - first)
            ratios = owners @ (at.weights * (components.products(delta) @ delta)) / (owners @ edfs)
            if isinstance(likelihood, NormalLikelihood) and "sigma" in keys:
                misfit = likelihood.squares(at.hyper, delta) / at.hyper["sigma"] ** 2
                ratios[keys.index("sigma")] = misfit / (likelihood.rows - edfs[:-1].sum())
            step = np.nan_to_num(np.log(ratios) / 2).clip(-LONGEST_STEP, LONGEST_STEP)
            z = z + step * ~criterion.held
        return z
    return criterion.centre


def _direction(gradient: Floats, hessian: Floats, free: Bools) -> Floats:
    """Return Newton's step, with the Hessian made positive definite."""
    step = np.zeros(len(gradient))
    # Scaling first keeps flat directions from drowning in the rounding of steep ones.
    scale = np.sqrt(np.maximum(np.abs(hessian.diagonal()), np.abs(gradient) / LONGEST_STEP))
    scale = np.maximum(scale[free], 1e-12)
    # On so small a matrix, NumPy's checks take longer than the decomposition.
    values, vectors, _ = lapack.dsyevd(hessian[free][:, free] / (scale[:, None] * scale), lower=1)
    along = vectors.T @ (gradient[free] / scale)
    step[free] = -vectors @ (along / np.maximum(np.abs(values), 1e-7)) / scale
    return step


def descend(
    criterion: Criterion, state: Differentiated, centre: Floats, tolerance: float, steps: int = 200
) -> tuple[Differentiated, bool]:
    """Take Newton steps from a state, staying within REACH of `centre`."""
    correction, measured_at, age, stalls = None, state.z, 0, 0
    turning = [p.key in criterion.guarded and p.name != "tau" for p in criterion.spec.parameters]
    slight = np.maximum(tolerance * 10, SINGULAR * np.array(turning))
    for _ in range(steps):
        gradient, hessian = state.gradient, state.hessian
        scale = np.sqrt(np.abs(hessian.diagonal()))
        age += 1
        if age > 6:
            correction = None
        if correction is not None:
            # The correction holds only for parameters that have stayed near where it was made.
            near = scale * (np.abs(state.z - measured_at) < 0.7)
            hessian = hessian + correction * np.outer(near, near)
        outward = (np.abs(state.z - centre) >= REACH) & ((state.z - centre) * gradient < 0)
        # A parameter that has run off to a limit, and no longer matters, is left there.
        spent = np.maximum(np.abs(gradient), scale**2) < slight
        step = _direction(gradient, hessian, ~(criterion.held | outward | spent))
        gain = -step @ gradient / 2
        closing = correction is None and tolerance < 1e-3 and gain < 0.02
        if closing and (state.neglected > 0.002 * scale**2 + 1e-6).any():
            rows = _correction(criterion, state, scale, scale > 1e-2)
            correction, measured_at, age = (rows + rows.T) / 2, state.z, 0
            continue
        if gain < tolerance:
            # The intervals divide by small curvatures, so those must be measured at the end.
            stale = (scale > 1e-2) & (scale < 1) & (np.abs(state.z - measured_at) > 0.005)
            if correction is not None and stale.any():
                rows, turns = (
                    _correction(criterion, state, scale, stale),
                    1 * stale + stale[:, None],
                )
                correction = np.where(turns, (rows + rows.T) / np.maximum(turns, 1), correction)
                measured_at, age = np.where(stale, state.z, measured_at), 0
                continue
            return replace(state, hessian=hessian), True
        # Towards a limit the criterion decays exponentially, and Newton's steps only crawl.
        rate = hessian.diagonal() / np.abs(gradient)
        tail = (np.abs(gradient) < 0.05) & (np.abs(rate - 2) < 0.1) & (np.abs(step) > 0.4)
        step = np.where(tail, np.sign(step) * LONGEST_STEP, step)
        clipped = step.clip(-LONGEST_STEP, LONGEST_STEP)
        if clipped @ gradient < -gain / 10:
            step = clipped
        step /= max(1.0, np.abs(step).max() / LONGEST_STEP)
        if tail.any() and np.abs(np.where(tail, gradient * 10, step)).max() < 0.01:
            # Nothing else moves any more, so go at once to where these are spent.
            step[tail] *= np.maximum(
                np.log(np.abs(gradient[tail]) / tolerance) / 2 / LONGEST_STEP, 1
            )
        better = _line_search(criterion, state, step)
        if better is None or (state.value - better.value < tolerance / 10 and gain < 1e-5):
            return replace(state, hessian=hessian), bool(gain < 1e-3)
        # A determinant that nears zero makes a bottomless dip, which is not worth following.
        # Among many subjects such dips are everywhere, and each promises little.
        stalled = gain > 0.01 and state.value - better.value < gain / (20 if gain > 1 else 100)
        stalled &= np.abs(better.z - state.z).max() < (0.05 if criterion.wary else 1e-2)
        stalls = stalls + int(stalled) if stalled or criterion.wary else 0
        state = better
        if stalls > 4:
            break
    return state, False


def _line_search(
    criterion: Criterion, state: Differentiated, step: Floats
) -> Differentiated | None:
    for shrinkages in range(14):
        with suppress(np.linalg.LinAlgError):
            trial = criterion.at(state.z + step * 0.4**shrinkages, state)
            if trial.value < state.value:
                return criterion.differentiate(trial)
            if criterion.inexact and trial.value < state.value + 1:
                ahead = criterion.differentiate(trial)
                if (ahead.gradient + state.gradient) @ step < 0:
                    return ahead
        if -step @ state.gradient * 0.4**shrinkages < 1e-7:
            break
    return None


def _correction(criterion: Criterion, state: Differentiated, scale: Floats, rows: Bools) -> Floats:
    """Measure what some rows of the analytic Hessian leave out, relative to its diagonal."""
    measured = state.hessian.copy()
    for j in np.flatnonzero(rows):
        with suppress(np.linalg.LinAlgError):
            z = state.z + DIFFERENCE * (np.arange(len(scale)) == j)
            ahead = criterion.differentiate(criterion.at(z, state))
            measured[j] = (ahead.gradient - state.gradient) / DIFFERENCE
    scale = np.maximum(scale, 1e-2)
    return (measured - state.hessian) / np.outer(scale, scale)


def _other_basins(criterion: Criterion, state: State, centre: Floats) -> Iterator[Floats]:
    """Scan each smoothing parameter over its whole range for other promising minima."""
    components = criterion.model.components
    for j, parameter in enumerate(criterion.spec.parameters):
        own = np.zeros(components.count, bool)
        for block, part in components.terms:
            if block.diagonal and (block.term.grouping is None or block.rank > 1):
                if part.local and components.layout.groups:
                    continue  # Its levels are not even nearly independent.
                labels = [penalty.key for penalty in block.term.penalties]
                own[part.weights] = np.equal(labels, parameter.key)
        if not own.any():
            continue
        this, base = np.arange(len(centre)) == j, state
        if state.z[j] < centre[j] - 6:
            # Rounding has erased what the data say about a curve that is shrunk this far.
            with suppress(np.linalg.LinAlgError):
                base = criterion.at(np.where(this, centre - 6, state.z), state)
        line = Line(criterion, own, base.weights, base.mode.delta, base.mode.factor)
        profile = line.change + base.value - state.value
        for side in (slice(len(SHIFTS) // 2, None), slice(len(SHIFTS) // 2, None, -1)):
            # Past a hump, the lowest point on this side.
            dips = np.flatnonzero(profile[side] < np.maximum.accumulate(profile[side]) - 0.01)
            if dips.size and (lowest := profile[side][dips].min()) < 1.0:
                shift = SHIFTS[side][dips[np.argmax(profile[side][dips] < lowest + 0.01)]]
                tau = base.hyper[parameter.key] * np.exp(shift)
                if parameter.lower < tau < parameter.upper:
                    yield np.where(this, parameter.unconstrain(tau), state.z)


def _released_together(criterion: Criterion, state: State, centre: Floats) -> Iterator[Floats]:
    """Restart a few curves that sum to zero and have all vanished: none can come back alone."""
    for block in criterion.model.coordinates.blocks:
        if not block.diagonal and block.term.grouping is None:
            own = np.isin(criterion.model.keys, [p.key for p in block.term.penalties])
            if 2 < own.sum() <= 6 and (state.z > centre - 5)[own].sum() < 2:
                for j in np.flatnonzero(own):
                    yield np.where(own, centre - 6.0 * (np.arange(len(own)) == j), state.z)


class Line:
    """The model as the log ``tau`` of its `own` components moves by each of SHIFTS.

    With the working weights held still, one eigendecomposition gives it along the whole line.

    Attributes
    ----------
    index, axes
        The coordinates that those penalise, and as rows the independent combinations of them.
    means, variances
        Of those combinations, for each shift.
    change
        In the criterion.
    """

    def __init__(
        self,
        criterion: Criterion,
        own: Bools,
        weights: Floats,
        delta: Floats,
        factor: Factorisation,
    ) -> None:
        layout, components = criterion.model.layout, criterion.model.components
        penalty = weights[own] @ components.diagonals[own]
        self.index = support = np.flatnonzero(penalty)
        ratios = np.exp(-2 * SHIFTS)[:, None]
        # The eliminated subjects are taken one by one, as if independent.
        local = support[0] >= layout.border
        index = support.reshape(layout.subjects if local else 1, -1)
        root = factor.root[index]
        if local:
            root = np.concatenate([root, factor.local_roots[:, index[0] - layout.border]], axis=2)
        sizes = np.sqrt(penalty[index])
        root = root * sizes[..., None]
        shares, vectors = np.linalg.eigh(root @ root.mT)
        shares = np.clip(shares.ravel(), 1e-14, 1 - 1e-14)
        stretch = 1 + (ratios - 1) * shares
        self.axes = vectors.mT * sizes[:, None]
        pulls = (self.axes @ delta[index][..., None]).ravel()
        self.means, self.variances = pulls / stretch, shares / stretch
        misfit = (ratios[:, 0] - 1) * (self.means @ pulls)
        residual_df = criterion.spec.copies.sum() - len(components.unpenalised)
        if not criterion.spec.known_scale and residual_df > 0:
            misfit = residual_df * np.log1p(np.maximum(misfit / residual_df, -0.999))
        prior_share = penalty[support] / (weights @ components.diagonals[:, support])
        prior = np.log(1 - prior_share + ratios * prior_share).sum(axis=1)
        self.change = (misfit + np.log(stretch).sum(axis=1) - prior) / 2
        if criterion.method == "posterior":
            # The Jacobian of log tau, which keeps the mode away from zero.
            self.change -= np.minimum(SHIFTS, 0.0)
