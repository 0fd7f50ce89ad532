"""Sample the posterior by NUTS, check the draws, and try again if they are not good enough."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from bgam import limits
from bgam.arrays import Floats
from bgam.compiling import announce
from bgam.inference.anchor import anchor_at_draws, anchor_at_mode
from bgam.inference.convergence import diagnose, shortfalls
from bgam.inference.criterion import Criterion
from bgam.inference.posterior import SampledPosterior
from bgam.inference.search import minimise
from bgam.inference.separation import separation
from bgam.specification import Specification
from bgam.threads import available_cores, one_blas_thread

with announce():
    from bgam.inference.chains import Settings, run_chains
    from bgam.inference.target import Target

# The acceptance rates that repairs aim for, one after the other.
CAUTION = (0.95, 0.99, 0.999)
# The work for one kept draw up to which a repair may lengthen the chains freely: half a minute of
# one core, at the default number of draws.
AFFORDABLE = 150_000
# Draws are mapped to coefficients in batches of about this many numbers.
BATCH = 500_000


@dataclass(frozen=True, eq=False)
class _Run:
    z: Floats
    beta: Floats
    process: Floats | None
    stats: dict[str, np.ndarray]


def sample(
    spec: Specification,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    progressbar: bool = True,
    tune: int = 300,
    target_accept: float = 0.8,
    cores: int | None = None,
) -> SampledPosterior:
    """Draw from the posterior. The draws depend on the seed, and not on `cores`."""
    _check_memory(spec, chains * draws, chains * tune)
    rng = np.random.default_rng(seed)
    cores = min(chains, cores or available_cores())
    settings = Settings(draws, tune, chains, cores, target_accept, progressbar)
    # The chains are the parallelism: BLAS threads would only fight them for the cores.
    with one_blas_thread(), announce():
        criterion = Criterion(spec, "posterior", small=24)
        state, _ = minimise(criterion, tolerance=0.01)
        separated = separation(criterion, state)
        target = Target(criterion, anchor_at_mode(criterion, state))
        if spec.latent:
            # The mode knows nothing of the process's parameters, so a short run finds them.
            pilot = replace(settings, draws=100, tune=150)
            target = _refreshed(target, _run(target, pilot, rng, "Exploring"))
        notes: list[str] = []
        before = 0.0
        for attempt in range(len(CAUTION) + 1):
            run = _run(target, settings, rng, "Sampling again" if attempt else "Sampling")
            hyper = {
                p.key: p.constrain(z) for p, z in zip(spec.parameters, run.z.T.copy(), strict=True)
            }
            columns = np.reshape(list(hyper.values()), run.z.T.shape).T
            convergence = diagnose(columns, run.beta, run.stats["diverging"], chains)
            faults = shortfalls(convergence, draws, chains)
            # Many divergences that smaller steps do not cure mark a wall, such as a link's limit.
            hopeless = attempt and convergence["divergences"] > max(before / 2, len(run.z) / 20)
            if not faults or hopeless or attempt == len(CAUTION):
                break
            before = convergence["divergences"]
            ess = convergence.get("ess_bulk", np.inf) / len(run.z)
            settings, remedy = _cautious(settings, faults, attempt, ess, _work(target, run))
            notes.append(f"A run had {' and '.join(faults.values())}; it was redone {remedy}.")
            target = _refreshed(target, run)
    problems = list(separated)
    if faults:
        problems.append(
            f"The chains have {' and '.join(faults.values())}, even after "
            f"{len(notes)} repair{'s' * (len(notes) > 1)}, "
            "so the results may be biased. Try more draws, a simpler model, or tighter priors "
            "on what the data say little about."
        )
    return SampledPosterior(
        method="nuts",
        chains=chains,
        beta=run.beta,
        hyper=hyper,
        latent=run.process,
        stats=run.stats,
        convergence=convergence,
        notes=tuple(notes),
        problems=tuple(problems),
    )


def _check_memory(spec: Specification, draws: int, warm_up: int) -> None:
    size = spec.design.size + len(spec.parameters) + len(spec.response.y) * spec.latent
    memory = 8 * (size + 40) * (2 * draws + warm_up)
    what = f"{draws:,} draws of {size:,} unknowns, after {warm_up:,} of warm-up,"
    limits.check_memory(memory, what, "Ask for fewer draws or chains.")


def _cautious(
    settings: Settings, faults: dict[str, str], attempt: int, ess: float, work: float
) -> tuple[Settings, str]:
    """Choose the settings of the next attempt, and describe them.

    `ess` is the last run's as a share of its draws, and `work` its cost for one transition.
    """
    changes = ["with the sampler refitted to its draws"]
    accept, thin = settings.target_accept, settings.thin
    if "divergences" in faults:
        accept, work = min((rate for rate in CAUTION if rate > accept), default=accept), 2.5 * work
        changes.append(f"smaller steps (target_accept={accept})")
    if set(faults) - {"divergences"} and (attempt or "divergences" not in faults):
        thin *= int(np.clip(0.35 / ess, 2, 8))
    thin = min(thin, max(int(AFFORDABLE / work), 2 * attempt + 2))
    if thin > 1:
        changes.append(f"chains {thin} times as long, thinned")
    settings = replace(settings, tune=max(settings.tune, 500), target_accept=accept, thin=thin)
    return settings, " and ".join(changes)


def _work(target: Target, run: _Run) -> float:
    """Count the cost of one transition. Timing it would make the draws depend on the machine."""
    rows = 0 if target.integrated else len(target.criterion.spec.response.y)
    return float(run.stats["n_steps"].mean() * (target.dimension + rows / 10 + 100))


def _refreshed(target: Target, run: _Run) -> Target:
    criterion = target.criterion
    some = slice(None, None, max(len(run.z) // 400, 1))
    delta = criterion.coordinates.to_delta(run.beta[some])[:, criterion.layout.order]
    process = None if run.process is None else run.process[some]
    return Target(criterion, anchor_at_draws(criterion, run.z[some], delta, process))


def _run(target: Target, settings: Settings, rng: np.random.Generator, title: str) -> _Run:
    """Run the chains and map their points to the users' coefficients."""
    points, stats = run_chains(target, settings, int(rng.integers(2**63)), title)
    criterion, total = target.criterion, settings.chains * settings.draws
    layout = criterion.layout
    z, beta = np.empty((total, len(criterion.keys))), np.empty((total, layout.size))
    process = np.empty((total, len(criterion.spec.response.y))) if criterion.spec.latent else None
    step = max(BATCH // target.full_dimension, 1)

    def convert(chain: int, stream: np.random.Generator) -> None:
        for start in range(0, settings.draws, step):
            batch = points[chain][start : start + step]
            if target.integrated:
                batch = np.hstack([batch, stream.standard_normal((len(batch), layout.size))])
            rows = slice(first := chain * settings.draws + start, first + len(batch))
            z[rows], delta, own = target.unpack(batch)
            beta[rows] = criterion.coordinates.to_beta(delta[:, layout.place])
            if process is not None:
                process[rows] = own

    with ThreadPoolExecutor(settings.cores) as pool:
        list(pool.map(convert, range(settings.chains), rng.spawn(settings.chains)))
    return _Run(z, beta, process, stats)
