"""The methods of fitting by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from bgam.arguments import choice
from bgam.engines.empirical.fitting import Optimum, fit_empirical
from bgam.posterior import Posterior
from bgam.specification import Specification


@dataclass(frozen=True)
class Engine:
    """A method of fitting.

    Attributes
    ----------
    title
        The heading of its summary.
    run
        Takes a specification, and by keyword a ``seed`` (or None) and any of `options`.
    options
        The arguments of `Model.fit` that it reads.
    uses_priors
        Whether its answer depends on the priors.
    resumes
        Whether `run` also takes the ``pilot`` fit by which the model sized its bases, or None.
    """

    title: str
    run: Callable[..., Posterior]
    options: tuple[str, ...]
    uses_priors: bool = False
    resumes: bool = False

    def fit(
        self, spec: Specification, seed: int | None, pilot: Optimum | None = None, /, **options: Any
    ) -> Posterior:
        """Fit a model, with those of the options that this method reads."""
        read = {name: value for name, value in options.items() if name in self.options}
        return self.run(spec, seed=seed, **read, **({"pilot": pilot} if self.resumes else {}))


def _nuts(spec: Specification, **options: Any) -> Posterior:
    # Importing it loads the compiler, which empirical Bayes does without.
    from bgam.engines.nuts.sampling import sample

    return sample(spec, **options)


def _empirical(method: str) -> Engine:
    title = f"Empirical-Bayes fit by {method.upper()}"
    return Engine(
        title, partial(fit_empirical, method=method), ("smoothing_uncertainty",), resumes=True
    )


ENGINES = {
    "nuts": Engine(
        "Fully Bayesian fit by NUTS",
        _nuts,
        ("draws", "chains", "tune", "cores", "target_accept", "progressbar"),
        uses_priors=True,
    ),
    "reml": _empirical("reml"),
    "ml": _empirical("ml"),
    "gcv": _empirical("gcv"),
}


def read_method(method: Any) -> str:
    """Return the name of a method of fitting, in lower case."""
    name = method.lower() if isinstance(method, str) else method
    choice("method", name, tuple(ENGINES))
    return name
