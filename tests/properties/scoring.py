"""Fit a case of known_truths.py at the defaults, and score its 95% intervals against the truth."""

import time
import warnings

import numpy as np

import bgam

POINTS = 100
# Probabilities nearer than this to 1 would be covered, or missed, by rounding alone.
ROUNDING = 1e-9


def fitted(case, engine, seed, **sampling):
    model = bgam.Model(data=case.data, **case.arguments)
    if engine == "nuts":
        return model.fit(seed=seed, progressbar=False, cores=1, **sampling)
    return model.fit(engine)


def inside(frame, truth):
    return (frame["lower"].to_numpy() <= truth) & (truth <= frame["upper"].to_numpy())


def comparable(case, rows):
    """Leave out the rows whose true outcome is certain to within rounding, unless all are."""
    if case.probabilities is None:
        return rows
    uncertain = case.probabilities(rows).max(axis=1) < 1 - ROUNDING
    return rows[uncertain] if uncertain.any() else rows


def score_means(case, fit, rows):
    if case.arguments["family"] in ("ordinal", "multinomial"):
        frame = fit.predict(rows, scale="probability", random="typical").to_frame()
        # A category that never occurred is unknown to the fit.
        position = rows.index.get_indexer(frame.index)
        truth = case.probabilities(rows)[position, frame["category"].to_numpy(int) - 1]
    else:
        frame, truth = fit.predict(rows, random="typical").to_frame(), case.mean(rows)
    return {
        "mean": float(inside(frame, truth).mean()),
        "rmse": float(np.sqrt(np.mean((frame["estimate"].to_numpy() - truth) ** 2))),
    }


def band_covers(case, fit, rows):
    """Ask for the curve at its group's values of x, with everything else as in the first row."""
    first = rows.drop(columns=["x", "y", "id", "status"], errors="ignore").iloc[[0]]
    x = np.unique(rows["x"][rows["g"] == rows["g"].iloc[0]] if "g" in rows else rows["x"])
    grid = comparable(case, first.iloc[[0] * len(x)].assign(x=x))
    # Only a lognormal mean depends on the weight.
    held = (
        first
        if case.arguments["family"] == "lognormal"
        else first.drop(columns="w", errors="ignore")
    )
    at = held.to_dict("records")[0] | {"x": grid["x"].to_numpy()}
    frame = fit.curve("x", at=at, random="typical").to_frame(band="simultaneous")
    if "category" in frame:
        chances = case.probabilities(grid)[:, np.unique(frame["category"].to_numpy(int)) - 1]
        return float(inside(frame, chances.ravel()).all())
    return float(inside(frame, case.mean(grid)).all())


def cumulative_band_covers(case, fit):
    """Raise the exposure from its first quartile to its third, at one lag after another."""
    past = np.stack(case.data["past"])
    low, high = np.quantile(np.unique(past), [0.25, 0.75])
    histories = np.where(np.tri(past.shape[1] + 1, past.shape[1], -1), high, low)
    eta = case.eta(case.data.iloc[[0] * len(histories)].assign(past=list(histories)))
    label = next(label for label in fit.edf.index if "lag" in label)
    effect = fit.term(label, at={"past": [low, high]}).difference("past", reference=low)
    frame = effect.cumulative().to_frame(band="simultaneous")
    return float(inside(frame[frame["past"] == high], eta[1:] - eta[0]).all())


def score(case, engine, seed, **sampling):
    """Return the shares covered, and what went wrong. What is not answered covers nothing."""
    record = {"mean": 0.0, "band": 0.0} | ({"coefficients": 0.0} if case.coefficients else {})
    rows = comparable(case, case.data)
    rows = rows.sample(min(POINTS, len(rows)), random_state=0)
    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = fitted(case, engine, seed, **sampling)
            record["fit_seconds"] = time.process_time() - start
            record |= score_means(case, fit, rows)
            if case.coefficients:
                frame = fit.coefficients.loc[list(case.coefficients)]
                truth = np.array(list(case.coefficients.values()))
                record["coefficients"] = float(inside(frame, truth).mean())
            lagged = "lag" in case.data
            record["band"] = (
                cumulative_band_covers(case, fit) if lagged else band_covers(case, fit, rows)
            )
        except Exception as error:
            record["failure"] = f"{type(error).__name__}: {error}"
    return record | {"warnings": sorted({f"{w.category.__name__}: {w.message}" for w in caught})}
