"""Hand-written PyMC models with likelihoods that bgam does not know."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bgam


def weibull():
    """Censored survival times with three smooths, on the 312 randomised patients of pbc."""
    data = bgam.datasets.load("pbc_visits").query("day == 0")
    years, died = data["end"].to_numpy() / 365.25, data["outcome"] == "died"
    with pm.Model() as model:
        eta = bgam.predictor("eta", "s(age) + s(log(bilirubin)) + s(albumin)", data)
        time = pm.Weibull.dist(alpha=pm.HalfNormal("shape", 2), beta=pt.exp(eta))
        pm.Censored("time", time, upper=np.where(died, np.inf, years), observed=years)
    return model


def emax():
    """Simulated: an Emax curve whose ED50 is a smooth of age, for 60 subjects."""
    rng, subject = np.random.default_rng(101), np.repeat(np.arange(60), 6)
    dose, age = np.tile([0, 1, 3, 10, 30, 100.0], 60), rng.uniform(20, 80, 60)[subject]
    ed50 = np.exp(2 + np.sin(age / 12) + rng.normal(0, 0.3, 60)[subject])
    y = 2 + 10 * dose / (ed50 + dose) + rng.normal(0, 0.8, len(dose))
    with pm.Model() as model:
        log_ed50 = bgam.predictor("log_ed50", "s(age) + (1 | id)", {"age": age, "id": subject})
        effect = pm.Normal("emax", 0, 20) * dose / (pt.exp(log_ed50) + dose)
        pm.Normal("y", pm.Normal("e0", 0, 10) + effect, pm.HalfNormal("sigma", 5), observed=y)
    return model


def categories():
    """Simulated: three categories, each with two smooths and effects of 50 subjects."""
    rng, n = np.random.default_rng(102), 600
    data = pd.DataFrame({"id": rng.integers(0, 50, n), "x": rng.random(n), "z": rng.random(n)})
    logits = np.column_stack([np.zeros(n), np.sin(6 * data["x"]), 2 * data["z"] ** 2 - 1])
    logits[:, 1:] += rng.normal(0, 0.7, (50, 2))[data["id"]]
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    with pm.Model() as model:
        others = [bgam.predictor(name, "s(x) + s(z) + (1 | id)", data) for name in ("b", "c")]
        pm.Categorical("y", logit_p=pt.stack([np.zeros(n), *others], axis=1), observed=y)
    return model


def mixtures():
    """A log-logistic dose-response whose ED50 and slope are smooths of the mixture."""
    data = bgam.datasets.load("herbicides")
    treated, controls = data[data["dose"] > 0], data[data["dose"] == 0]
    with pm.Model() as model:
        log_ed50 = bgam.predictor("log_ed50", "s(percent, k=7)", treated)
        slope = pt.exp(bgam.predictor("log_slope", "s(percent, k=7)", treated))
        top, sigma = pm.Normal("top", 1.5, 1), pm.HalfNormal("sigma", 1)
        share = pt.sigmoid(slope * (log_ed50 - np.log(treated["dose"].to_numpy() / 1e5)))
        pm.Normal("growth", top * share, sigma, observed=treated["growth"])
        pm.Normal("control", top, sigma, observed=controls["growth"])
    return model


def gaps():
    """Diabetes against a smooth of the skinfold, which is missing for a third of the women."""
    data = bgam.datasets.load("pima").dropna(subset="bmi")
    skinfold, missing = data["skinfold"].to_numpy(), data["skinfold"].isna().to_numpy()
    with pm.Model() as model:
        usual = 3.3 + bgam.predictor("usual", "s(bmi) + s(age)", data, scale=0.3)
        spread = pm.HalfNormal("spread", 1)
        pm.LogNormal("measured", usual[~missing], spread, observed=skinfold[~missing])
        unmeasured = pm.LogNormal("unmeasured", usual[missing], spread)
        true = pt.as_tensor(np.nan_to_num(skinfold))[missing].set(unmeasured)
        formula, latent = "s(log(skinfold)) + s(glucose) + s(age)", {"skinfold": true}
        logit = bgam.predictor("logit", formula, data, latent=latent)
        pm.Bernoulli("diabetes", logit_p=logit, observed=data["diabetes"])
    return model


def dropout():
    """Each patient's course of log bilirubin, whose current value sets the hazard of leaving."""
    visits = bgam.datasets.load("pbc_visits").assign(year=lambda d: d["day"] / 365.25)
    patients = visits.query("day == 0").assign(end=lambda d: d["end"] / 365.25)
    # A row for each year of each patient's follow-up, at the middle of the time spent in it.
    years = patients.loc[patients.index.repeat(np.ceil(patients["end"]).astype(int))]
    start = years.groupby("id").cumcount()
    spent = np.minimum(years["end"] - start, 1.0)
    left = (years["end"] <= start + 1) & (years["outcome"] != "alive")
    years = years.assign(year=start + spent / 2, spent=spent)
    rows = pd.concat([visits, years], ignore_index=True)
    with pm.Model() as model:
        marker = bgam.predictor("marker", "s(year, k=8) + (1 + year | id)", rows)
        sigma, link = pm.HalfNormal("sigma", 1), pm.Normal("link", 0, 2)
        pm.Normal("log_bili", marker[: len(visits)], sigma, observed=np.log(visits["bilirubin"]))
        base = bgam.predictor("base", "s(year, k=6) + s(age, k=6) + offset(log(spent))", years)
        pm.Poisson("left", pt.exp(base + link * marker[len(visits) :]), observed=left.astype(int))
    return model


MODELS = {f.__name__: f for f in (weibull, emax, categories, mixtures, gaps, dropout)}
