"""A normal mixed model with a formula for sigma, fitted with the mean integrated out.

The joint mode of the mean and sigma is useless here. The random effects can pass through one row
of each subject, and the density then grows without bound as those rows' sigma falls. Where a mode
does exist, sigma is too small. But given sigma the integral over the mean is exact, so sigma's
coefficients maximise that, as in a linear mixed model with a variance function.
"""

from collections import deque
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from bgam.arrays import Floats
from bgam.design.term_priors.base import HyperValues
from bgam.latent.criterion import Criterion, MeasuredCriterion
from bgam.latent.factorisation import Algebra, Factorisation, System
from bgam.latent.likelihood import GeneralLikelihood, Mode, Sensitivity
from bgam.latent.model import State
from bgam.latent.precision import Components
from bgam.specification import Specification

# The best sigma of some rows can be zero. This precision, on the mean square of log sigma about
# its start, stops it at about a thousandth of the others, where the equations can still be solved.
RIDGE = 1e-4
# No step changes a row's log sigma by more.
LONGEST_STEP = 1.0


def marginal_criterion(spec: Specification, method: str, small: int | None = None) -> Criterion:
    """Return the criterion for ``"reml"``, ``"ml"`` or ``"posterior"`` that suits a model."""
    normal = spec.modelled and spec.family.normal_response(spec.response) is not None
    joint = spec.like_mgcv and method != "posterior"
    kind = HeteroscedasticCriterion if normal and _subjects(spec) and not joint else Criterion
    return kind(spec, method, small)


def may_lack_mode(spec: Specification) -> bool:
    """Tell whether random effects can fit some rows exactly while a formula takes their spread."""
    return bool(spec.modelled and _subjects(spec)) and not spec.family.discrete


def _subjects(spec: Specification) -> int:
    """Count the levels of the mean's largest grouping factor."""
    groupings = (term.grouping for term in spec.design.terms if term.predictor == "mu")
    return max((len(g.levels) for g in groupings if g is not None), default=0)


@dataclass(frozen=True, eq=False)
class _Point:
    """Some coefficients of sigma with the best mean for them, and the integral over the mean."""

    mode: Mode
    value: float
    gradient: Floats


class HeteroscedasticLikelihood(GeneralLikelihood):
    """A normal response whose mode is that of sigma's marginal likelihood.

    Parameters
    ----------
    restricted
        Whether the unpenalised coefficients are integrated out too, as they are for all but ML.
    """

    def __init__(self, components: Components, algebra: Algebra, restricted: bool) -> None:
        super().__init__(components, algebra)
        spec = self.layout.spec
        self._y, rows = spec.family.normal_part(spec.response.y), len(spec.response.y)
        self._known = None if restricted else components.unpenalised
        self._in_mean = self.layout.predictors == 0
        # A row's information about log sigma is 2, and each subject's effect uses up one row.
        # Held constant, it sets the smoothness of sigma and leaves the mean's variances alone.
        self._spread_weights = np.full(rows, 2 * max(1 - _subjects(spec) / rows, 0.25))

    def _precisions(self, etas: Floats) -> Floats:
        return self.layout.spec.response.weights * np.exp(-2 * etas[1])

    def _integrate(self, delta: Floats, scalars: Floats, weights: Floats) -> _Point:
        layout, etas = self.layout, self.layout.predict(delta)
        precisions = self._precisions(etas)
        system = self.diagonal_gram([precisions, self._spread_weights])
        factor = integrated = self.algebra.factorise(system, weights)
        if self._known is not None:
            integrated = self.algebra.factorise(system, weights, known=self._known)
        # The second solution removes the first one's rounding, which a small sigma magnifies.
        for _ in range(2):
            slope = layout.project([precisions * (self._y - etas[0]), np.zeros(len(self._y))])
            slope -= weights @ self.components.products(delta)
            delta = delta + factor.solve(slope) * self._in_mean
            etas = layout.predict(delta)
        value, loglik, gradient, _ = self._point(delta, scalars, weights)
        away = etas[1] - layout.offsets[1]
        lift = precisions * integrated.leverages()[0, 0] - RIDGE * away / len(away)
        gradient = (gradient + layout.project([np.zeros(len(away)), lift])) * ~self._in_mean
        value -= integrated.log_det / 2 + self.ridge(etas)
        return _Point(Mode(delta, loglik, system, factor, etas), value, gradient)

    def ridge(self, etas: Floats) -> float:
        """Return the penalty that keeps sigma from zero."""
        return RIDGE * float(np.mean((etas[1] - self.layout.offsets[1]) ** 2)) / 2

    @override
    def mode(
        self, hyper: HyperValues, scalars: Floats, weights: Floats, start: Mode | None
    ) -> Mode:
        """Climb by limited-memory BFGS, with the average information as its first guess."""
        point = self._integrate(start.delta if start else 0.0 * self._in_mean, scalars, weights)
        history: deque[tuple[Floats, Floats]] = deque(maxlen=8)
        for _ in range(400):
            mode = point.mode
            assert mode.etas is not None
            information = self.algebra.factorise(self.expected(scalars, mode), weights)
            step = _quasi_newton(point.gradient, information, history) * ~self._in_mean
            decrement = float(step @ point.gradient)
            if decrement < 1e-12:
                return mode
            change = self.layout.predict(step)[1] - self.layout.offsets[1]
            step /= max(1.0, np.abs(change).max() / LONGEST_STEP)
            rounding = 1e-13 * (abs(point.value) + len(change))
            for halvings in range(30 if decrement > 1e-5 else 4):
                trial = self._integrate(mode.delta + step * 0.5**halvings, scalars, weights)
                if trial.value > point.value - rounding:
                    break
            else:
                if decrement > 1e-5:
                    raise np.linalg.LinAlgError("no step improves the fit")
                return mode  # Rounding hides what is left to gain.
            moved, turned = step * 0.5**halvings, point.gradient - trial.gradient
            if decrement < 1 and moved @ turned > 0:
                history.append((moved, turned))
            else:
                history.clear()
            point = trial
        raise np.linalg.LinAlgError("the coefficients of sigma did not converge")

    @override
    def sensitivity(
        self, hyper: HyperValues, scalars: Floats, mode: Mode, factor: Factorisation, edf: float
    ) -> Sensitivity:
        """Return no drift: the mode already allows for how sigma moves the determinant."""
        none = np.empty(0)
        return Sensitivity(none, np.empty((0, 0)), np.empty((0, self.layout.size)), none, None)

    @override
    def expected(self, scalars: Floats, mode: Mode) -> System:
        """Return a matrix whose Schur complement for sigma is REML's average information.

        That is the information of Gilmour, Thompson and Cullis (1995, Biometrics 51, 1440-1450).
        """
        assert mode.etas is not None
        precisions, residuals = self._precisions(mode.etas), self._y - mode.etas[0]
        cross = np.sqrt(2) * precisions * residuals
        own = 2 * precisions * residuals**2 + RIDGE / len(residuals)
        return self.algebra.gram([[precisions, cross], [cross, own]])

    @override
    def linearise(self, etas: Floats, scalars: Floats) -> Floats:
        """Linearise so that sigma stays where it is: its own score would pull it towards zero."""
        found = super().linearise(etas, scalars)
        found[0, 1], found[1, 1] = self._spread_weights, 0.0
        return found


def _quasi_newton(
    gradient: Floats, information: Factorisation, history: deque[tuple[Floats, Floats]]
) -> Floats:
    """Solve for a step, with the information corrected by past steps and changes of gradient."""
    shares = []
    for moved, turned in reversed(history):
        shares.append(moved @ gradient / (moved @ turned))
        gradient = gradient - shares[-1] * turned
    step = information.solve(gradient)
    for (moved, turned), share in zip(history, reversed(shares), strict=True):
        step = step + moved * (share - turned @ step / (moved @ turned))
    return step


class HeteroscedasticCriterion(MeasuredCriterion):
    """The criterion at the marginal mode of sigma."""

    def __init__(self, spec: Specification, method: str, small: int | None = None) -> None:
        super().__init__(spec, method, small)
        model = self.model
        self._likelihood = model.likelihood = HeteroscedasticLikelihood(
            model.components, model.algebra, restricted=method != "ml"
        )

    @override
    def at(self, z: Floats, near: State | None = None) -> State:
        state = super().at(z, near)
        assert state.mode.etas is not None
        return replace(state, value=state.value + self._likelihood.ridge(state.mode.etas))
