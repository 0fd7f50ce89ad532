"""Run nutpie's NUTS on a target, without Python in the loop."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from nutpie import sample
from nutpie.compile_pymc import CompiledPyMCModel

from bgam.arrays import Floats
from bgam.engines.nuts.kernel import entry
from bgam.engines.nuts.packed import Packed
from bgam.errors import BgamError
from bgam.progress import progress_bar

# A trajectory doubles at most so many times.
DEEPEST = 10
# A chain that starts so far below the centre's log density, for each coordinate, may never move.
HOPELESS = 1000.0
# ArviZ's names for nutpie's statistics.
STATISTICS = {
    "diverging": "diverging",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
    "energy": "energy",
    "logp": "lp",
}


@dataclass(frozen=True)
class Settings:
    """How to run the chains. Each makes ``draws * thin`` draws and keeps `draws` of them."""

    draws: int
    tune: int
    chains: int
    cores: int
    target_accept: float
    progressbar: bool
    thin: int = 1
    depth: int = DEEPEST


def run_chains(
    target: Packed, settings: Settings, seed: int, title: str
) -> tuple[list[Floats], dict[str, np.ndarray]]:
    """Return each chain's points, and the sampler's statistics, chain after chain."""
    total = settings.chains * (settings.tune + settings.draws * settings.thin)
    bar = progress_bar(total=total, desc=title, unit="draw", disable=not settings.progressbar)

    def report(chains: list[Any]) -> None:
        bar.update(sum(chain.finished_draws for chain in chains) - bar.n)

    running = sample(
        _as_nutpie_model(target),
        draws=settings.draws * settings.thin,
        tune=settings.tune,
        chains=settings.chains,
        cores=settings.cores,
        seed=seed,
        target_accept=settings.target_accept,
        maxdepth=settings.depth,
        # The target is nearly standard normal, and this integrator follows that part exactly.
        exact_normal_trajectory=True,
        max_step_size=target.longest_step(settings.target_accept),
        progress_bar=False,
        progress_callback=report if settings.progressbar else None,
        return_raw_trace=True,
        # A blocking call would swallow Ctrl-C and return chains padded with NaN.
        blocking=False,
    )
    try:
        traces, statistics = running.wait().get_arrow_trace()
    except KeyboardInterrupt:
        running.cancel()
        raise
    except RuntimeError as error:
        raise BgamError(
            "NUTS could not run, most likely because the link lets the mean leave its range. "
            f"Use the family's default link, or simplify the model. The sampler said: {error}"
        ) from None
    finally:
        bar.close()

    import pyarrow as pa

    def kept(batch: Any, name: str) -> Any:
        return pa.array(batch.column(name)).slice(settings.tune)

    points = [
        kept(trace, "point").flatten().to_numpy().reshape(-1, target.dimension)[:: settings.thin]
        for trace in traces
    ]
    stats = {}
    for source, name in STATISTICS.items():
        values = np.concatenate([kept(s, source).to_numpy(False) for s in statistics])
        # A divergence counts even if thinning drops its draw.
        runs = values.reshape(-1, settings.thin)
        stats[name] = runs.any(axis=1) if values.dtype == bool else runs[:, 0].copy()
    return points, stats


def _as_nutpie_model(target: Packed) -> CompiledPyMCModel:
    """Hand nutpie the kernel's entry points, as its own compiler would for a PyMC model.

    The class is private, so nutpie's version is bounded. Its public routes take a PyMC or Stan
    model, or a Python function, which would hold the GIL at every step.
    """
    dimension = target.dimension
    lowest = target.log_density(np.zeros(dimension))[0] - HOPELESS * dimension

    def initial_point(seed: int) -> Floats:
        # Twice the posterior's spread in the hyperparameters, so that R-hat can see a failure.
        # The spread shrinks while the point lies outside the model's support, or as good as.
        point = np.random.default_rng(seed).standard_normal(dimension)
        point[: len(target.anchor.centre)] = np.clip(2 * point[: len(target.anchor.centre)], -3, 3)
        for _ in range(20):
            value, gradient = target.log_density(point)
            if np.isfinite(np.append(value, gradient)).all() and not value < lowest:
                break
            point /= 2
        return point

    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=entry.log_density,
        compiled_expand_func=entry.keep,
        initial_point_func=initial_point,
        shared_data={},
        shared_var_keys={},
        user_data=target.words,
        n_expanded=dimension,
        shape_info=(["point"], [slice(0, dimension)], [(dimension,)]),
        logp_func=target,
        expand_func=None,
        _n_dim=dimension,
        _shapes={"point": (dimension,)},
        _coords={},
    )
