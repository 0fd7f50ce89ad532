"""Heavy-tailed random effects, as in ``(1 + x | gr(g, dist="student"))``."""

from functools import cached_property
from typing import Any

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.design.term_priors.base import HyperValues, TermPrior
from bgam.design.term_priors.correlated import Correlated
from bgam.families.special import log_rising
from bgam.priors import Parameter, Prior


class Student(TermPrior):
    """A level's effects are one multivariate t: normal ones, all stretched by one random factor.

    The factor's square is inverse gamma, with ``df / 2`` as its shape and its scale.
    """

    gaussian = False

    @cached_property
    def _df(self) -> Parameter:
        # Above 2 the effects have a variance. The usual Gamma(2, 0.1) has little mass near that:
        # with 40 levels and df = 3, its 95% intervals cover tau 80% of the time and df 54%.
        prior = Prior("LogNormal", mu=1.5, sigma=1)
        return Parameter(name="df", label=self.term.label, lower=2.0, prior=prior, start=5.0)

    @property
    def notes(self) -> tuple[str, ...]:
        """Say that ``tau`` is no SD."""
        return (
            f"The effects of {self.term.label} are Student's t, so tau is their scale. Their SD "
            "is tau * sqrt(df / (df - 2)).",
        )

    def df(self, hyper: HyperValues) -> Any:
        """Return the degrees of freedom."""
        return hyper[self._df.key]

    def parameters(self, scale: float) -> list[Parameter]:
        """Add the degrees of freedom."""
        return [*super().parameters(scale), self._df]

    def report(self, hyper: HyperValues) -> dict[str, dict[str, Any]]:
        """Add the degrees of freedom."""
        return super().report(hyper) | {"df": {self.term.label: self.df(hyper)}}

    def _log_widening(self, hyper: HyperValues) -> Any:
        """Return the log of the stand-in's variance over the squared scale.

        In units of the stand-in, the effects' size says nothing about `df`: the two are
        orthogonal in Fisher's information, which lets the sampler move `df` farther.
        """
        return 2 / self.term.width * sym.log1p(self.term.width / self.df(hyper))

    def weights(self, hyper: HyperValues) -> list[Any]:
        """Return the stand-in's weights."""
        narrowing = sym.exp(-self._log_widening(hyper))
        return [weight * narrowing for weight in self._weights(hyper)]

    def _distance(self, hyper: HyperValues, effects: list[Any]) -> Any:
        """Return the squared length of a level's standard variates, from its effects."""
        weights, parts = self._weights(hyper), self.components
        return sum(
            weights[k] * (1 + (i != j)) * (effects[i] * effects[j])
            for k, i, j in np.argwhere(np.tril(parts)).tolist()
        )

    def log_ratio(self, hyper: HyperValues, effects: list[Any]) -> Any:
        """Return the log density of one level's effects, less the stand-in's."""
        df, half, widening = self.df(hyper), self.term.width / 2, self._log_widening(hyper)
        distance = self._distance(hyper, effects)
        student = log_rising(df / 2, half) - (df / 2 + half) * sym.log1p(distance * (1 / df))
        return student + half * widening + distance * (sym.exp(-widening) / 2)

    def stretches(
        self, hyper: HyperValues, effects: Floats, rng: np.random.Generator | None = None
    ) -> Floats:
        """Return a draw, or else the mean, of each level's squared factor given its effects."""
        hyper = {key: np.asarray(values)[..., None] for key, values in hyper.items()}
        df, distance = self.df(hyper), self._distance(hyper, list(np.moveaxis(effects, -1, 0)))
        total = df + self.term.width
        return (df + distance) / (rng.chisquare(total, distance.shape) if rng else total - 2)

    def standard(self, rng: np.random.Generator, hyper: HyperValues, normals: Floats) -> Floats:
        """Give each level of each draw its own factor."""
        df = np.reshape(self.df(hyper), (-1, 1, 1))
        return normals * np.sqrt(df / rng.chisquare(df, (*normals.shape[:2], 1)))

    def pymc_standard(self, name: str, hyper: HyperValues, shape: tuple[int, ...]) -> Any:
        """Add standard t variates, with the factors integrated out."""
        import pymc as pm

        df, width = self.df(hyper), self.term.width
        if width == 1:
            return pm.StudentT(name, nu=df, shape=shape)
        return pm.MvStudentT(name, nu=df, mu=np.zeros(width), chol=np.eye(width), shape=shape)


class CorrelatedStudent(Student, Correlated):
    """The same, with free correlations."""
