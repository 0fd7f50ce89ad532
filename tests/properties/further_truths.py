"""The cases of known_truths.py, with t2(), the sphere, pc= or a distributed lag as the term."""

import itertools
from dataclasses import replace

import numpy as np
from properties import known_truths, shaped_cases
from properties.true_effects import EFFECTS, fixed_part, log_uniform, shape
from scipy import signal, special

TERMS = ("t2", "sphere", "point constraint", "linear lag", "lag surface")
DECKS = known_truths.DECKS | {"terms": dict.fromkeys((*TERMS, shaped_cases.TERM), 1)}


def further_part(rng, levels, n, unbounded):
    """Return what `fixed_part` does."""
    kind = levels["terms"]
    plain = {"t2": "surface", "point constraint": "smooth"}.get(kind, "linear")
    data, terms, total, lines = fixed_part(rng, levels | {"terms": plain}, n, unbounded)
    if kind == "t2":
        return data, ["t2(x, z)"], total, lines
    if kind == "point constraint":
        return data, [f"s(x, pc={rng.choice(data['x'])})"], total, lines
    data, terms, f = (on_sphere if kind == "sphere" else lagged)(rng, levels, data)
    factor = rng.choice([-1, 1]) * rng.uniform(*EFFECTS[levels["effect"]]) / np.ptp(f(data))
    return data, terms, lambda d: factor * f(d), {}


def on_sphere(rng, levels, data):
    """Spread x over the longitudes and z over the latitudes. The truth is a curve along an axis."""
    x, z = (data[name] / (1.001 * data[name].max()) for name in "xz")
    data = data.assign(x=360 * x - 180, z=np.degrees(np.arcsin(2 * z - 1)))
    axis, curve = rng.normal(size=3), shape(rng, levels["effect"])

    def f(d):
        north, east = np.radians(d[["z", "x"]].to_numpy().T)
        points = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
        return curve((1 + axis @ points / np.linalg.norm(axis)) / 2)

    return data, ['s(z, x, bs="sos")'], f


def lagged(rng, levels, data):
    """Give each row the recent values of an autocorrelated exposure, which is spread as x was."""
    n, count = len(data), int(log_uniform(rng, 5, 30))
    series = signal.lfilter([1], [1, -rng.uniform(0, 0.9)], rng.normal(size=n + count - 1))
    series = np.quantile(data["x"], special.ndtr(series / series.std()), method="nearest")
    past, lags = np.lib.stride_tricks.sliding_window_view(series, count)[:, ::-1], np.arange(count)
    data = data.drop(columns="x").assign(past=list(past), lag=[lags] * n)
    weights = shape(rng, levels["effect"])(1 - lags / count)
    linear, curve = levels["terms"] == "linear lag", shape(rng, "gentle")

    def f(d):
        u = np.stack(d["past"]) / series.max()
        return (u if linear else curve(u)) @ weights

    return data, ["s(lag, by=past)" if linear else "te(past, lag)"], f


def generate(seed, number):
    """Return a case that depends on nothing but the arguments."""
    if number in shaped_cases.TRUTHS:
        return shaped_cases.generate(seed, number)
    levels = known_truths.levels_of(seed, number) | {"terms": TERMS[number % len(TERMS)]}
    for redraws in itertools.count():
        rng = np.random.default_rng([seed, 3, number, redraws])
        if case := known_truths.attempt(rng, levels, redraws, further_part):
            return replace(case, data=case.data.drop(columns="g", errors="ignore"))
