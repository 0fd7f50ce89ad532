"""Generators of simulated data from the designs of published analyses.

Every generator takes these arguments, and returns a long table whose column `truth` is the true
mean of the response over all subjects with that row's covariates.

seed
    An int or a `numpy.random.Generator`.
effect
    The size of the effect under study; 0 is the null.
dropout, mechanism
    The share of subjects gone by the last visit, at "random" or with odds that rise with the
    previous "response"; or, for "intermittent", the share of rows deleted at random.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bgam.arguments import Seed, choice
from bgam.datasets.bundled import CO2_LEVELS
from bgam.datasets.dropout import observed
from bgam.datasets.parts import (
    check_numbers,
    check_sizes,
    check_spreads,
    generator,
    labels,
    long_table,
    population_mean,
    respond,
    two_groups,
)
from bgam.errors import BgamError

_GROUPS = np.array(["Control", "Treatment"])


def simulate_tumour(
    seed: Seed = None,
    *,
    subjects: int = 10,
    effect: float = 1.0,
    sd: float = 10.0,
    floor: float | None = None,
    dropout: float = 0.0,
    mechanism: str = "random",
) -> pd.DataFrame:
    """Simulate tumour oxygen in two groups on five days, as Mundo et al. (2022) did.

    Parameters
    ----------
    seed : int or numpy.random.Generator, optional
    subjects : int
        Subjects in each group.
    effect : float
        Multiplies the published difference between the groups.
    sd : float
        SD of the independent errors. There is no subject effect.
    floor : float, optional
        Raise lower values to this one (the paper uses 0.0001) and add a column `status` for
        `censored(StO2, status)`. `truth` stays the mean before flooring.
    dropout, mechanism
        The share of subjects gone by the last day, at "random" or by their previous "response";
        or the share of rows deleted, for "intermittent".

    Returns
    -------
    pandas.DataFrame
        Columns `subject, Group, Day, StO2, truth`.
    """
    rng = generator(seed)
    check_numbers(effect=effect, floor=0.0 if floor is None else floor)
    check_spreads(sd=sd)
    control, treated = np.array([[4, 27, 3, 2, 0.5], [7, 4, 50, 45, 56]])
    group = two_groups(subjects)
    truth = control + effect * group * (treated - control)
    y = rng.normal(truth, sd)
    censoring = {}
    if floor is not None:
        censoring["status"] = np.where(y <= floor, "left", "none")
        y = np.maximum(y, floor)
    return long_table(
        observed(y, dropout, mechanism, rng),
        subject=labels("s", len(y)),
        Group=_GROUPS[group],
        Day=[0, 2, 5, 7, 10],
        StO2=y,
        truth=truth,
        **censoring,
    )


def simulate_curved_trend(
    seed: Seed = None,
    *,
    subjects: int = 10,
    effect: float = 1.0,
    trend: str = "quadratic",
    dropout: float = 0.0,
    mechanism: str = "random",
) -> pd.DataFrame:
    """Simulate the mirrored trends with which Mundo et al. (2022) test linear models.

    Times are 1 to 6, and a subject's errors have covariance ``0.1 I + 0.25 J``.

    Parameters
    ----------
    seed : int or numpy.random.Generator, optional
    subjects : int
        Subjects in each group.
    effect : float
        Multiplies the difference between the groups.
    trend : {"quadratic", "linear"}
        Means ``+/-(-0.25 t^2 + 1.5 t - 1.25)`` or ``2 -/+ 0.25 t``.
    dropout, mechanism
        As in `simulate_tumour`.

    Returns
    -------
    pandas.DataFrame
        Columns `subject, group, time, y, truth`.
    """
    rng = generator(seed)
    check_numbers(effect=effect)
    time = np.arange(1, 7)
    trends = {"quadratic": (0, -0.25 * time**2 + 1.5 * time - 1.25), "linear": (2, -0.25 * time)}
    choice("trend", trend, trends)
    level, shape = trends[trend]
    group = two_groups(subjects)
    truth = level + shape * (1 - 2 * effect * group)
    y = rng.normal(truth + rng.normal(0, 0.5, group.shape), np.sqrt(0.1))
    return long_table(
        observed(y, dropout, mechanism, rng),
        subject=labels("s", len(y)),
        group=_GROUPS[group],
        time=time,
        y=y,
        truth=truth,
    )


def simulate_co2(
    seed: Seed = None,
    *,
    subjects: int = 3,
    effect: float = 1.0,
    subject_sd: float = 0.1,
    shape: float = 90.0,
    dropout: float = 0.0,
    mechanism: str = "random",
) -> pd.DataFrame:
    """Simulate gamma-distributed CO2 uptake, with sizes and effects like those of `load("co2")`.

    Parameters
    ----------
    seed : int or numpy.random.Generator, optional
    subjects : int
        Plants for each of the four combinations of origin and treatment.
    effect : float
        Multiplies the effect of chilling on the log scale.
    subject_sd : float
        SD of the plants' intercepts on the log scale.
    shape : float
        Shape of the gamma distribution.
    dropout, mechanism
        As in `simulate_tumour`; visits run from the lowest concentration to the highest.

    Returns
    -------
    pandas.DataFrame
        Columns `plant, type, treatment, conc, uptake, truth`.
    """
    rng = generator(seed)
    check_sizes(subjects=subjects)
    check_numbers(effect=effect, shape=shape)
    check_spreads(subject_sd=subject_sd)
    if shape <= 0:
        raise BgamError(f"shape={shape!r} is not a gamma shape. Give a positive number.")
    conc = np.array([95, 175, 250, 350, 500, 675, 1000])
    southern, chilled = np.divmod(np.repeat(np.arange(4), subjects)[:, None], 2)
    early = np.exp(-(conc - 95) / 100)
    chilling = -0.15 + 0.15 * early - 0.36 * southern
    eta = 3.74 - early - 0.31 * southern + effect * chilled * chilling
    y = rng.gamma(shape, np.exp(eta + rng.normal(0, subject_sd, chilled.shape)) / shape)
    data = long_table(
        observed(y, dropout, mechanism, rng),
        plant=labels("p", len(y)),
        type=southern,
        treatment=chilled,
        conc=conc,
        uptake=y,
        truth=np.exp(eta + subject_sd**2 / 2),
    )
    for column, levels in CO2_LEVELS.items():
        data[column] = pd.Categorical.from_codes(data[column], levels)
    return data


def simulate_binary_visits(
    seed: Seed = None,
    *,
    subjects: int = 99,
    intercept: float = -3.84,
    visit_effects: Sequence[float] = (0.0, 1.27, 1.49, 0.79),
    slope: float = 0.0,
    effect: float = 1.0,
    subject_sd: float = 1.8,
    dropout: float = 0.0,
    mechanism: str = "random",
) -> pd.DataFrame:
    """Simulate a binary outcome at repeated visits from a logistic model with subject intercepts.

    Parameters
    ----------
    seed : int or numpy.random.Generator, optional
    subjects : int
    intercept : float
        Log odds for a typical subject, before the effects below.
    visit_effects : sequence of float
        Added to the log odds; one for each visit.
    slope : float
        Coefficient of `x`, which is standard normal and drawn afresh at each visit.
    effect : float
        Multiplies `visit_effects` and `slope`.
    subject_sd : float
        SD of the subjects' intercepts.
    dropout, mechanism
        As in `simulate_tumour`.

    Returns
    -------
    pandas.DataFrame
        Columns `id, visit, x, y, truth, typical`. `truth` is the rate over all subjects, which
        a GEE estimates, and `typical` that of a subject whose intercept is zero.
    """
    model = intercept, visit_effects, slope, effect, subject_sd
    return _visits("binomial", generator(seed), subjects, *model, dropout, mechanism)


def simulate_count_visits(
    seed: Seed = None,
    *,
    subjects: int = 99,
    intercept: float = 0.694,
    visit_effects: Sequence[float] = (0.0, -0.2, -0.3, -0.4),
    slope: float = 0.0,
    effect: float = 1.0,
    subject_sd: float = 1.558,
    dropout: float = 0.0,
    mechanism: str = "random",
) -> pd.DataFrame:
    """Simulate counts at repeated visits from a log-linear Poisson model with subject intercepts.

    The arguments and columns are those of `simulate_binary_visits`, on the log scale. By default
    the typical subject's intercept is 0.694 and the population's is 1.908.
    """
    model = intercept, visit_effects, slope, effect, subject_sd
    return _visits("poisson", generator(seed), subjects, *model, dropout, mechanism)


def simulate_cluster_trial(
    seed: Seed = None,
    *,
    clusters: int = 20,
    cluster_size: int = 25,
    effect: float = 0.5,
    variance: float = 0.1,
    family: str = "binomial",
    dropout: float = 0.0,
    mechanism: str = "intermittent",
) -> pd.DataFrame:
    """Simulate a trial that gives every other cluster the treatment.

    Parameters
    ----------
    seed : int or numpy.random.Generator, optional
    clusters, cluster_size : int
        Clusters in the two arms together, and members of each.
    effect : float
        The treatment's effect on the link scale. The control arm's intercept is zero.
    variance : float
        Variance of the clusters' intercepts on the link scale.
    family : {"binomial", "poisson", "gaussian"}
        With the canonical link. Gaussian errors have SD 1.
    dropout, mechanism
        As in `simulate_tumour`. By default single members are lost; under the other mechanisms
        a cluster stops recruiting.

    Returns
    -------
    pandas.DataFrame
        Columns `cluster, arm, y, truth`.
    """
    rng = generator(seed)
    check_sizes(clusters=clusters, cluster_size=cluster_size)
    check_numbers(effect=effect)
    check_spreads(variance=variance)
    arm = np.arange(clusters)[:, None] % 2
    eta, sd = effect * arm.astype(float), np.sqrt(variance)
    own = np.tile(eta + rng.normal(0, sd, arm.shape), cluster_size)
    y = respond(rng, family, own)
    return long_table(
        observed(y, dropout, mechanism, rng),
        cluster=labels("c", clusters),
        arm=_GROUPS[arm],
        y=y,
        truth=population_mean(family, eta, sd),
    )


def simulate_test_functions(
    seed: Seed = None,
    *,
    rows: int = 400,
    effect: float = 1.0,
    sd: float = 2.0,
    family: str = "gaussian",
    dropout: float = 0.0,
    mechanism: str = "intermittent",
) -> pd.DataFrame:
    """Simulate a response from Gu and Wahba's four test functions of uniform covariates.

    The functions are ``2 sin(pi x0)``, ``exp(2 x1)``,
    ``0.2 x2^11 (10 (1 - x2))^6 + 10 (10 x2)^3 (1 - x2)^10`` and zero.

    Parameters
    ----------
    seed : int or numpy.random.Generator, optional
    rows : int
    effect : float
        Multiplies the sum f of the functions.
    sd : float
        SD of Gaussian errors.
    family : {"gaussian", "poisson", "binomial"}
        The mean is f, ``exp(0.15 f)`` or ``expit(0.3 f - 2.4)``.
    dropout, mechanism
        Rows are independent, so only "intermittent" deletion applies.

    Returns
    -------
    pandas.DataFrame
        Columns `y, x0, x1, x2, x3, truth`.
    """
    rng = generator(seed)
    check_sizes(rows=rows)
    check_numbers(effect=effect)
    check_spreads(sd=sd)
    x0, x1, x2, x3 = rng.random((4, rows, 1))
    peaks = 0.2 * x2**11 * (10 * (1 - x2)) ** 6 + 10 * (10 * x2) ** 3 * (1 - x2) ** 10
    eta = effect * (2 * np.sin(np.pi * x0) + np.exp(2 * x1) + peaks)
    if family == "poisson":
        eta = 0.15 * eta
    elif family == "binomial":
        eta = 0.3 * eta - 2.4
    y, truth = respond(rng, family, eta, sd), population_mean(family, eta, 0.0)
    seen = observed(y, dropout, mechanism, rng)
    return long_table(seen, y=y, x0=x0, x1=x1, x2=x2, x3=x3, truth=truth)


def simulate_bp24(
    seed: Seed = None,
    *,
    cases: int = 87,
    controls: int = 135,
    effect: float = 1.0,
    subject_sd: float = 0.06,
    serial_sd: float = 0.09,
    serial_range: float = 1.5,
    sd: float = 0.1,
    dropout: float = 0.1,
    mechanism: str = "intermittent",
) -> pd.DataFrame:
    """Simulate a day of half-hourly log blood pressure, like `load("bp24")`; curves are invented.

    Parameters
    ----------
    seed : int or numpy.random.Generator, optional
    cases, controls : int
        Children with and without sleep apnoea.
    effect : float
        Multiplies the cases' excess, which is 0.01 by day and 0.045 at its peak at 4 o'clock.
    subject_sd, serial_sd, sd : float
        SDs of the children's intercepts, of a serial process and of measurement noise.
    serial_range : float
        The serial correlation at a lag of d hours is ``exp(-d / serial_range)``.
    dropout, mechanism
        As in `simulate_tumour`.

    Returns
    -------
    pandas.DataFrame
        Columns `id, group, age, hour, log_dbp, truth`.
    """
    rng = generator(seed)
    check_sizes(cases=cases, controls=controls)
    check_numbers(effect=effect)
    check_spreads(subject_sd=subject_sd, serial_sd=serial_sd, serial_range=serial_range, sd=sd)
    hour = np.arange(48) / 2
    case = np.repeat([1, 0], [cases, controls])[:, None]
    age = rng.uniform(5, 13, case.shape).round(1)
    angle = 2 * np.pi * hour / 24
    day = 4.14 + 0.065 * np.cos(angle - 4.1) - 0.035 * np.cos(2 * angle - 1.4)
    excess = 0.01 + 0.035 * np.exp(3 * (np.cos(angle - np.pi / 3) - 1))
    truth = day + 0.003 * (age - 9) + effect * case * excess
    phi = np.exp(-0.5 / serial_range) if serial_range > 0 else 0.0
    serial = rng.normal(0, serial_sd, truth.shape)
    for j in range(1, len(hour)):
        serial[:, j] = phi * serial[:, j - 1] + np.sqrt(1 - phi**2) * serial[:, j]
    y = rng.normal(truth + rng.normal(0, subject_sd, case.shape) + serial, sd)
    return long_table(
        observed(y, dropout, mechanism, rng),
        id=labels("c", len(y)),
        group=np.where(case, "OSA", "Control"),
        age=age,
        hour=hour,
        log_dbp=y,
        truth=truth,
    )


def _visits(
    family: str,
    rng: np.random.Generator,
    subjects: int,
    intercept: float,
    visit_effects: Sequence[float],
    slope: float,
    effect: float,
    subject_sd: float,
    dropout: float,
    mechanism: str,
) -> pd.DataFrame:
    check_sizes(subjects=subjects)
    if np.ndim(visit_effects) != 1 or len(visit_effects) == 0:
        raise BgamError(f"visit_effects={visit_effects!r} is not a list. Give one number a visit.")
    by_visit = {f"visit_effects[{j}]": value for j, value in enumerate(visit_effects)}
    check_numbers(intercept=intercept, slope=slope, effect=effect, **by_visit)
    check_spreads(subject_sd=subject_sd)
    x = rng.normal(size=(subjects, len(visit_effects)))
    eta = intercept + effect * (np.asarray(visit_effects) + slope * x)
    y = respond(rng, family, eta + rng.normal(0, subject_sd, (len(x), 1)))
    return long_table(
        observed(y, dropout, mechanism, rng),
        id=labels("s", len(y)),
        visit=np.arange(1, y.shape[1] + 1),
        x=x,
        y=y,
        truth=population_mean(family, eta, subject_sd),
        typical=population_mean(family, eta, 0.0),
    )
