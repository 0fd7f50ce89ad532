"""The methods of fitting by name."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from bgam.arguments import choice
from bgam.engines.empirical.fitting import Optimum, pilot_fit
from bgam.engines.empirical.projection import fit_projected
from bgam.errors import BgamError
from bgam.latent.search import NoStartError
from bgam.posterior import Posterior
from bgam.specification import Specification
from bgam.survival.courses import are_shared
from bgam.survival.nodes import at_nodes, for_empirical_bayes, for_pilots, for_rows
from bgam.threads import one_blas_thread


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
    by_likelihood
        Whether its answer depends on the likelihood alone, and not on how that is split in rows.
    """

    title: str
    run: Callable[..., Posterior]
    options: tuple[str, ...]
    uses_priors: bool = False
    resumes: bool = False
    by_likelihood: bool = True

    def fit(
        self, spec: Specification, seed: int | None, pilot: Optimum | None = None, /, **options: Any
    ) -> Posterior:
        """Fit a model, with those of the options that this method reads."""
        if spec.family.running and not self.by_likelihood:
            raise BgamError("GCV cannot fit a hazard. Use fit('reml') or fit('nuts').")
        read = {name: value for name, value in options.items() if name in self.options}
        if not self.resumes:
            return self.run(at_nodes(spec), seed=seed, **read)
        if pilot is None and are_shared(spec):
            # This is the pilot that sized the bases, so that every fit takes the same path.
            with one_blas_thread(), suppress(NoStartError):
                pilot = pilot_fit(for_pilots(spec))
        return for_rows(self.run(for_empirical_bayes(spec), seed=seed, pilot=pilot, **read), spec)


def _nuts(spec: Specification, **options: Any) -> Posterior:
    # Importing it loads the compiler, which empirical Bayes does without.
    from bgam.engines.nuts.sampling import sample

    return sample(spec, **options)


def _empirical(method: str, by_likelihood: bool = True) -> Engine:
    title, run = f"Empirical-Bayes fit by {method.upper()}", partial(fit_projected, method=method)
    return Engine(title, run, ("smoothing_uncertainty",), resumes=True, by_likelihood=by_likelihood)


ENGINES = {
    "nuts": Engine(
        "Fully Bayesian fit by NUTS",
        _nuts,
        ("draws", "chains", "tune", "cores", "target_accept", "progressbar"),
        uses_priors=True,
    ),
    "reml": _empirical("reml"),
    "ml": _empirical("ml"),
    "gcv": _empirical("gcv", by_likelihood=False),
}


def read_method(method: Any) -> str:
    """Return the name of a method of fitting, in lower case."""
    name = method.lower() if isinstance(method, str) else method
    choice("method", name, tuple(ENGINES))
    return name
