"""Fit a generated model, ask it the main questions, and record how that ended."""

import time
import traceback
import warnings

import numpy as np

import bgam


def trial(case, method):
    """Return a record whose ``outcome`` is "fit", "refused" or "failed".

    A failure is any error but a `BgamError`, any warning but a `BgamWarning`, or a number that
    is not finite. So is the refusal of a query that has an answer.
    """
    record, start = {"outcome": "fit"}, time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", bgam.BgamWarning)
        try:
            fit = _fit(case.model(), method)
            record["fit_seconds"] = time.process_time() - start
            record["problems"] = [problem.message for problem in fit.posterior.problems]
            if method == "nuts":
                record |= _diagnostics(fit)
            _ask(fit, case)
        except bgam.BgamError as error:
            record |= {"outcome": "refused", "message": str(error)}
        except Exception:
            record |= {"outcome": "failed", "message": traceback.format_exc(limit=-4)}
    record["warnings"] = [str(warning.message) for warning in caught]
    return record | {"seconds": time.process_time() - start}


def converged(record):
    return record["divergences"] == 0 and record["r_hat"] <= 1.01


def unwarned(record):
    """Whether NUTS fell short without saying so."""
    warned = any("The chains have" in message for message in record["warnings"])
    return "r_hat" in record and not converged(record) and not warned


def _fit(model, method):
    if method == "prior":
        return model.prior_fit(seed=1, draws=100)
    return model.fit(method, seed=1, progressbar=False)


def _diagnostics(fit):
    from arviz_stats.base import array_stats

    draws = [v.to_numpy().reshape(*v.shape[:2], -1) for v in fit.idata.posterior.values()]
    values = np.concatenate(draws, axis=-1).transpose(2, 0, 1)
    # The first cutpoint of an ordinal response is a constant.
    values = values[np.ptp(values, axis=(1, 2)) > 0]
    return {
        "r_hat": float(array_stats.rhat(values, chain_axis=1, draw_axis=2).max()),
        "divergences": int(fit.idata.sample_stats["diverging"].sum()),
        "repairs": list(fit.posterior.notes),
    }


def _ask(fit, case):
    """Check that each answer is finite, and that only a query without one is refused."""
    rows = case.data.dropna().iloc[:6]
    columns = ["estimate", "sd", "lower", "upper"]
    queries = {
        "summary": lambda: len(str(fit.summary())),
        "edf": lambda: fit.edf,
        "coefficients": lambda: fit.coefficients[columns],
        "hyperparameters": lambda: fit.hyperparameters["estimate"],
        "predict": lambda: fit.predict(rows, scale="link").to_frame()[columns],
        "slope": lambda: (
            fit.curve("x", n=6, scale="link").derivative().to_frame(band="simultaneous")[columns]
        ),
        "mean": lambda: fit.predict(rows).to_frame()[columns],
        "curve": lambda: fit.curve("x", n=4).to_frame()[columns],
        "simulate": lambda: fit.simulate(rows, draws=50, seed=1).draws,
    }
    if fit.method in ("reml", "ml", "gcv"):
        queries["criteria"] = lambda: [fit.aic, fit.deviance]
    # An effect that the data hardly bound, as far out beside an outlier, overflows in exp().
    spread = fit.curve("x", n=4, scale="link").to_frame()["sd"].max()
    unbounded = fit.method == "prior" or fit.posterior.problems or spread > 20
    may_overflow = unbounded and case.options["link"] != "identity"
    for name, query in queries.items():
        try:
            answer = np.asarray(query(), float)
        except bgam.BgamError as error:
            # Over normal random effects, the reciprocal of a linear predictor has no mean.
            grouped = any(term.grouping for term in fit.specification.design.terms)
            no_mean = name == "curve" and grouped and case.options["link"] == "inverse"
            assert no_mean, f"{name} was refused: {error}"
            continue
        if name == "simulate" and fit.method == "prior":
            # The prior reaches impossible means under some links; those draws are NaN and warn.
            answer = answer[~np.isnan(answer)]
        assert not np.isnan(answer).any(), f"{name} has NaN"
        if not (may_overflow and name in ("mean", "curve", "simulate")):
            assert np.isfinite(answer).all(), f"{name} is infinite"
