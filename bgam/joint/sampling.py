"""Sample a PyMC model that holds the terms of a formula."""

from typing import Any

from bgam.arguments import Seed, read_flag, read_sampling, read_seed
from bgam.fit.joint import JointFit


def sample(
    model: Any = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
    progressbar: bool = True,
    tune: int | None = None,
    target_accept: float | None = None,
    cores: int | None = None,
) -> JointFit:
    """Sample a PyMC model by NUTS in bgam's coordinates, with its checks and repairs.

    Parameters
    ----------
    model
        A ``pm.Model`` with continuous unknowns, which holds a `predictor` or came from
        `Model.to_pymc`. By default the open one.
    draws, chains, seed, progressbar, tune, cores
        As in `Model.fit`.
    target_accept
        The acceptance rate that the first run aims for, by default 0.9, or 0.99 with a shape.

    Warns
    -----
    BgamWarning
        If the chains could not be made to converge, or the data strain a predictor's ``scale``
        or the size of a basis.

    Examples
    --------
    >>> joint = bgam.sample(model, seed=1)
    >>> joint["eta"].curve("age", by="sex").difference("sex").plot()
    """
    from bgam.engines.joint import sampling
    from bgam.engines.joint.graph import Graph
    from bgam.engines.pymc.marks import pymc_model

    options = read_sampling(target_accept, draws=draws, chains=chains, tune=tune, cores=cores)
    options |= {"seed": read_seed(seed), "progressbar": read_flag("progressbar", progressbar)}
    return JointFit.checked(sampling.sample(Graph(pymc_model(model)), **options))
