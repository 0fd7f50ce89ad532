"""Sample the posterior by NUTS, check the draws, and try again if they are not good enough."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bgam import limits
from bgam.arrays import Floats
from bgam.compiling import announce
from bgam.engines.convergence import diagnosed, shortfalls
from bgam.engines.nuts.anchor import first_anchor
from bgam.errors import BgamError, Problem
from bgam.posterior import SampledPosterior
from bgam.specification import UNPENALISED_SD, Specification
from bgam.threads import available_cores, one_blas_thread

with announce():
    from bgam.engines.nuts.chains import DEEPEST, Settings, run_chains
    from bgam.engines.nuts.packed import Packed
    from bgam.engines.nuts.shaped import ShapedTarget
    from bgam.engines.nuts.stages import is_crossed
    from bgam.engines.nuts.target import Target

TUNE = 300
# Up to this many steps for each draw, a short run shows its anchor to have been a fair one.
FEW_STEPS = 40
# A hyperparameter crawls if its successive draws have this correlation.
CRAWLING = 0.75
# Until the scales are adapted, a few trajectories run to their limit. Beside many levels those
# would be a fifth of the work, so a first run there has this limit on the doublings.
SHALLOW = 6
# The acceptance rates that repairs aim for, one after the other.
CAUTION = (0.95, 0.99, 0.999)
# Where a link has a limit, this share of divergent draws means that the posterior leans on it.
# Smaller steps then diverge as often and mix no better, so a repair aims for this rate.
WALLED, AT_A_WALL = 0.25, 0.8
# The work for one kept draw up to which a repair may lengthen the chains freely: half a minute of
# one core, at the default number of draws.
AFFORDABLE = 150_000
# Chains that a repair leaves with such an R-hat are not worth more work than that.
APART = 1.1
# Draws are mapped to coefficients in batches of about this many numbers.
BATCH = 500_000


def sample(
    spec: Specification,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    progressbar: bool = True,
    tune: int = TUNE,
    target_accept: float | None = None,
    cores: int | None = None,
) -> SampledPosterior:
    """Draw from the posterior. The draws depend on the seed, and not on `cores`."""
    size = spec.design.size + len(spec.parameters) + len(spec.response.y) * spec.latent
    kind = ShapedTarget if spec.shaped else Target
    accept = target_accept or kind.accept(spec)
    settings = settings_for(size, draws, chains, tune, cores, accept, progressbar)
    # The chains are the parallelism: BLAS threads would only fight them for the cores.
    with one_blas_thread(), announce():
        model, anchor, rough, problems = first_anchor(spec.without_shapes())
        wide = any(sd > UNPENALISED_SD * spec.scale_of(p) for p, sd in spec.unpenalised_sds.items())
        if problems and wide and target_accept is None:
            # A wide prior against the wall of separated data always ends up needing small steps.
            settings = replace(settings, target_accept=CAUTION[1])
        target = kind.first(spec, model, anchor)
        if is_crossed(model.layout):
            settings = replace(settings, depth=SHALLOW)
        run = run_checked(target, settings, seed, target.explorations(rough))
    hyper = {**run.hyper, **spec.fixed_draws(run.size)}
    beta = target.coefficients(run.beta)
    return replace(run, beta=beta, hyper=hyper, problems=problems + target.problems + run.problems)


def run_checked(
    target: Packed, settings: Settings, seed: int | None, explorations: int
) -> SampledPosterior:
    """Sample, with repairs. Up to so many short runs first improve a rough anchor."""
    rng = np.random.default_rng(seed)
    before = np.inf
    for _ in range(explorations):
        accept = min(settings.target_accept, target.exploring)
        short = replace(settings, draws=100, tune=150, target_accept=accept)
        z, run = _run(target, short, rng, "Exploring")
        target, steps = _refreshed(target, z, run), run.stats["n_steps"].mean()
        # A process's hyperparameters can crawl along a ridge, of which one short run sees little.
        jumps = np.diff(z, axis=0).var(axis=0)
        crawled = run.latent is not None and (jumps < 2 * (1 - CRAWLING) * z.var(axis=0)).any()
        if not (crawled or FEW_STEPS < steps < before / 1.5):
            break
        before = steps
    run = _run_and_repair(target, settings, rng)
    if not (faults := shortfalls(run.convergence, run.size)):
        return run
    message = (
        f"The chains have {' and '.join(faults.values())}, even after "
        f"{len(run.notes)} repair{'s' * (len(run.notes) > 1)}, "
        "so the results may be biased. Try more draws, a simpler model, or tighter priors "
        "on what the data say little about."
    )
    return replace(run, problems=(Problem(message),))


def _run_and_repair(
    target: Packed, settings: Settings, rng: np.random.Generator
) -> SampledPosterior:
    """Run until the chains pass or no repair is left. The last run's notes say what was redone."""
    z, run = _run(target, settings, rng, "Sampling")
    run = diagnosed(run, target.judged)
    notes: list[str] = []
    while (faults := shortfalls(run.convergence, run.size)) and len(notes) < len(CAUTION):
        before = run.convergence["divergences"]
        ess = run.convergence["ess_bulk"] / run.size
        curable = dict(faults)
        if target.walled and before > WALLED * run.size:
            settings = replace(settings, target_accept=AT_A_WALL)
            del curable["divergences"]
        work = _work(target, run)
        settings, changes = _cautious(settings, curable, len(notes), ess, work)
        if notes and run.convergence["r_hat"] > APART and work * settings.thin > AFFORDABLE:
            break
        if (refitted := _refreshed(target, z, run)) is not target:
            target, changes = refitted, ["the sampler refitted to its draws", *changes]
        remedy = f" with {' and '.join(changes)}" if changes else ""
        notes.append(f"A run had {' and '.join(faults.values())}; it was redone{remedy}.")
        del run  # or two sets of draws are held at once
        z, run = _run(target, settings, rng, "Sampling again")
        run = diagnosed(run, target.judged)
        # Many divergences that smaller steps do not cure mark a wall, such as a link's limit.
        if run.convergence["divergences"] > max(before / 2, run.size / 20):
            break
    return replace(run, notes=tuple(notes))


def settings_for(
    size: int, draws: int, chains: int, tune: int, cores: int | None, accept: float, bar: bool
) -> Settings:
    """Return the settings of a first run on `size` unknowns, or refuse one that is too large."""
    if chains > limits.CHAINS:
        raise BgamError(
            f"chains={chains:,} is past the limit of {limits.CHAINS:,}. Ask for more draws instead."
        )
    total, warm_up = chains * draws, chains * tune
    memory = 8 * (size + 40) * (2 * total + warm_up)
    what = f"{total:,} draws of {size:,} unknowns, after {warm_up:,} of warm-up,"
    limits.check_memory(memory, what, "Ask for fewer draws or chains.")
    return Settings(draws, tune, chains, min(chains, cores or available_cores()), accept, bar)


def _cautious(
    settings: Settings, faults: dict[str, str], attempt: int, ess: float, work: float
) -> tuple[Settings, list[str]]:
    """Choose the settings of the next attempt, and list what they change.

    `ess` is the last run's as a share of its draws, and `work` its cost for one transition.
    """
    accept, thin, changes = settings.target_accept, settings.thin, []
    if "divergences" in faults:
        accept, work = min((rate for rate in CAUTION if rate > accept), default=accept), 2.5 * work
    if accept > settings.target_accept:
        changes.append(f"smaller steps (target_accept={accept})")
    if set(faults) - {"divergences"} and (attempt or "divergences" not in faults):
        thin *= int(np.clip(0.35 / ess, 2, 8))
    thin = min(thin, max(int(AFFORDABLE / work), 2 * attempt + 2))
    if thin > 1:
        changes.append(f"chains {thin} times as long, thinned")
    tune = max(settings.tune, 500)
    settings = replace(settings, tune=tune, target_accept=accept, thin=thin, depth=DEEPEST)
    return settings, changes


def _work(target: Packed, run: SampledPosterior) -> float:
    """Count the cost of one transition. Timing it would make the draws depend on the machine."""
    return float(run.stats["n_steps"].mean() * (target.dimension + target.rows / 10 + 100))


def _refreshed(target: Packed, z: Floats, run: SampledPosterior) -> Packed:
    some = slice(None, None, max(run.size // 400, 1))
    process = None if run.latent is None else run.latent[some]
    # The draws of a stuck chain may have absurd weights, or a centre that the data rule out.
    with suppress(np.linalg.LinAlgError):
        refitted = target.refitted(z[some], run.beta[some], process)
        if np.isfinite(np.append(*refitted.log_density(np.zeros(refitted.dimension)))).all():
            return refitted
    return target


def _run(
    target: Packed, settings: Settings, rng: np.random.Generator, title: str
) -> tuple[Floats, SampledPosterior]:
    """Run the chains. Return the unconstrained hyperparameters, and the draws in users' units."""
    points, stats = run_chains(target, settings, int(rng.integers(2**63)), title)
    layout, count, total = target.layout, len(target.parameters), settings.chains * settings.draws
    z, beta = np.empty((total, count)), np.empty((total, layout.size))
    length = target.full_dimension - count - layout.size
    process = np.empty((total, length)) if length else None
    step = max(BATCH // target.full_dimension, 1)

    def convert(chain: int, stream: np.random.Generator) -> None:
        for start in range(0, settings.draws, step):
            batch = points[chain][start : start + step]
            if target.integrated:
                batch = np.hstack([batch, stream.standard_normal((len(batch), layout.size))])
            rows = slice(first := chain * settings.draws + start, first + len(batch))
            z[rows], delta, own = target.unpack(batch)
            beta[rows] = target.to_beta(delta)
            if process is not None:
                process[rows] = own

    with ThreadPoolExecutor(settings.cores) as pool:
        list(pool.map(convert, range(settings.chains), rng.spawn(settings.chains)))
    pairs = zip(target.parameters.items(), z.T.copy(), strict=True)
    hyper = {key: parameter.constrain(own) for (key, parameter), own in pairs}
    return z, SampledPosterior(
        method="nuts", chains=settings.chains, beta=beta, hyper=hyper, latent=process, stats=stats
    )
