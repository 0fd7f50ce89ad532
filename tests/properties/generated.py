"""Small simulated models that reach every term type, family, link and correlation structure."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import special, stats

import bgam
from bgam import correlation

# Each term, with the letters of the effects in `_effects` that it can represent.
TERMS = {
    "s(x)": "x",
    "g * z + poly(x, 2)": "gzq",
    "s(x, bs='cr', k=6) + (1 | id)": "xi",
    "s(x, bs='ts', k=6) + s(z, bs='cs', k=4)": "x",
    "s(x, bs='ps', k=7) + s(id, bs='re')": "xi",
    "s(x, bs='bs', k=7) + z": "xz",
    "s(x, bs='gp', k=8)": "x",
    "s(x, bs='ad', k=10, m=3)": "x",
    "s(x, bs='tr', k=6) + s(z, bs='graded', k=4)": "x",
    "x + s(month, bs='cc', k=6, period=12)": "lm",
    "x + s(month, bs='cp', k=6, period=12)": "lm",
    "x + s(month, bs='fourier', k=5, period=12)": "lm",
    "s(x, by=g, k=5)": "xg",
    "s(x, k=5) + s(x, by=stage, k=4)": "x",
    "s(x, by=g, k=5, id=1) + (1 | id)": "xgi",
    "s(x, by=z, k=5)": "z",
    "s(x, k=5, fx=TRUE) + g": "xg",
    "x + s(x, k=6)": "x",
    "s(x, z, k=10)": "xz",
    "te(x, z, k=3)": "qz",
    "s(x, k=5) + s(z, k=4) + ti(x, z, k=3)": "xz",
    "s(x, k=5) + s(x, id, bs='fs', k=3, m=1)": "xi",
    "s(x, k=5) + s(g, x, bs='sz', k=4)": "xg",
    "x + s(region, bs='mrf')": "lr",
    "s(x, k=5) + (1 + z | id)": "xis",
    "x + z + (1 + z || id)": "lzis",
    "s(x, k=5) + (1 | g/id)": "xgi",
    "x + (1 | id) + (1 | region)": "lir",
    "s(log(x), k=5) + scale(z)": "xz",
}
# Each family's links, the default first.
LINKS = {
    "gaussian": ["identity", "log"],
    "binomial": ["logit", "probit", "cloglog", "cauchit"],
    "poisson": ["log", "sqrt", "identity"],
    "gamma": ["log", "inverse"],
    "negative_binomial": ["log", "sqrt"],
    "beta": ["logit", "probit"],
    "student_t": ["identity"],
    "lognormal": ["log"],
    "tweedie": ["log"],
    "ordinal": ["logit"],
    "zero_inflated_poisson": ["log"],
    "zero_inflated_negative_binomial": ["log"],
}
# The numbered cases from FIRST_SERIES on cycle through these, so that the earlier ones stay put.
FIRST_SERIES, FIRST_FAMILIES = 500, tuple(LINKS)
LINKS |= {
    "beta_binomial": ["logit", "probit", "cloglog"],
    "hurdle_poisson": ["log"],
    "hurdle_negative_binomial": ["log"],
    "hurdle_gamma": ["log"],
    "hurdle_lognormal": ["log"],
    "shash": ["identity"],
}
LATER = [(name, None) for name in LINKS if name not in FIRST_FAMILIES]
LATER += [("ordinal", "probit"), ("ordinal", "cloglog"), ("multinomial", "logit")]
# Their response is Surv(y, event). They are in no numbered case.
LIFETIMES = {"weibull": ["log"], "hazard": ["log"]}
STRUCTURES = {
    "ar": correlation.ARMA(time="visit", group="id"),
    "exponential": correlation.Exponential(time="visit", group="id"),
    "arma": correlation.ARMA(time="visit", group="id", p=1, q=1),
    "nugget": correlation.Exponential(time="visit", group="id", nugget=True),
    "gaussian": correlation.Gaussian(time="visit", group="id", nugget=True),
    "symmetry": correlation.CompoundSymmetry(group="id"),
    "unstructured": correlation.Unstructured(time="visit", group="id"),
}
# After these the response still comes from the model's family, with effects that it can represent.
AWKWARD = ("plain", "small", "unbalanced", "gaps", "ties", "scales")
CORRUPT = ("outliers", "separation", "zero group")
# The families whose response has units.
SCALABLE = ("gaussian", "student_t", "lognormal", "gamma", "tweedie")
SCALABLE += ("hurdle_gamma", "hurdle_lognormal", "shash", *LIFETIMES)
SECOND = {"gaussian": "sigma", "gamma": "shape", "beta": "phi", "zero_inflated_poisson": "zi"}
SECOND |= {"beta_binomial": "phi", "shash": "sigma"}
SECOND |= {name: "hu" for name in LINKS if name.startswith("hurdle")}
REGIONS = {r: [s for s in "ABCDE" if abs(ord(r) - ord(s)) == 1] for r in "ABCDE"}


@dataclass(frozen=True)
class Case:
    """The arguments of a model, and the method of empirical Bayes to try on it."""

    formula: list[str]
    data: pd.DataFrame = field(repr=False)
    options: dict
    method: str
    hazard: str

    @property
    def family(self):
        return self.options["family"]

    def model(self):
        return bgam.Model(self.formula, self.data, **self.options)

    def fit(self):
        return self.model().fit(self.method)

    def on(self, data):
        return replace(self, data=data)


def generate(seed, terms, family, structure=None, hazard="plain", method="reml", link=None):
    """Simulate data for some terms. The seed also picks the link, weights, offset and so on."""
    rng = np.random.default_rng(seed)
    data = _covariates(rng, hazard, 3 if structure == "unstructured" else 7)
    effects = _effects(rng, data)
    signal = sum(effects[letter] for letter in TERMS[terms])
    unusual = structure is None and rng.random() < 0.3
    links = (LINKS | LIFETIMES | {"multinomial": ["logit"]})[family]
    link = link or (str(rng.choice(links)) if unusual else links[0])
    options, left, right = {"family": family, "link": link}, "y", terms
    if structure:
        options["correlation"] = STRUCTURES[structure]
    if "mrf" in terms:
        options["knots"] = {"region": REGIONS}
    if rng.random() < 0.15:
        options["select"] = True
    eta = {"sqrt": 3 + signal / 2, "inverse": 3 + signal / 2, "log": 1.5 + signal}.get(link, signal)
    if (family, link) == ("poisson", "identity"):
        eta = 12 + 2 * signal
    if link in ("log", "logit") and rng.random() < 0.3:
        eta, right = eta + np.log(data["exposure"].to_numpy()), right + " + offset(log(exposure))"
    weighted = ("gaussian", "lognormal", "gamma", "binomial", "poisson", *LIFETIMES)
    if rng.random() < 0.3 and family in weighted:
        options["weights"] = "w"
    if family == "beta_binomial":
        data["w"], options["weights"] = 3 * data["w"], "w"
    weights = data["w"].to_numpy() if "weights" in options else np.ones(len(data))
    noise = _noise(rng, data, structure if family != "hurdle_lognormal" else None)
    if structure and family not in ("gaussian", "lognormal"):
        eta = eta + 0.5 * noise
    data["y"] = _response(rng, family, INVERSES[link](eta), weights, noise)
    if family == "ordinal" and link != "logit":
        errors = rng.normal(size=len(eta)) if link == "probit" else -rng.gumbel(size=len(eta))
        data["y"] = np.digitize(eta + errors, [-0.8, 0, 0.9]) + 1
    _corrupt(rng, data, family, hazard)

    second, free = [], structure is None and method != "gcv"
    if free and family in SECOND and rng.random() < 0.2:
        second = [f"{SECOND[family]} ~ z"]
    elif free and family in ("gaussian", "lognormal", "poisson") and rng.random() < 0.2:
        limit = data["y"].quantile(0.85, interpolation="lower")
        data["status"] = np.where(data["y"] >= limit, "right", "none")
        data["y"], left = data["y"].clip(upper=limit), "censored(y, status)"
    elif family in LIFETIMES:
        limits = rng.uniform(0.5, 2, len(data)) * data["y"].quantile(0.8)
        data["event"], left = data["y"] < limits, "Surv(y, event)"
        data["y"] = np.minimum(data["y"], limits)
    if hazard == "scales":
        data[["x", "z"]] *= 10.0 ** rng.integers(-12, 18)
        if family in SCALABLE:
            data["y"] *= 10.0 ** rng.integers(-9, 12)
    if hazard == "gaps":
        data = data.sample(frac=0.8, random_state=rng)
        data.iloc[:3, data.columns.get_loc("x")] = np.nan
    return Case([f"{left} ~ {right}", *second], data, options, method, hazard)


def numbered(number):
    """Return one of an endless list of cases that cycles through the terms and the families."""
    rng = np.random.default_rng([number, 1])
    first = [(name, None) for name in (*FIRST_FAMILIES, "gaussian", "binomial", "gaussian")]
    families = first if number < FIRST_SERIES else LATER
    terms, (family, link) = list(TERMS)[number % len(TERMS)], families[number % len(families)]
    structure = None
    if family in ("gaussian", "lognormal") and rng.random() < 0.5:
        structure = str(rng.choice(list(STRUCTURES)))
    elif rng.random() < 0.06:
        structure = str(rng.choice(["ar", "exponential"]))
    methods = ["reml", "reml", "ml"]
    if structure is None and family in ("gaussian", "binomial", "poisson", "gamma"):
        methods += ["gcv", "gcv"]
    hazard = str(rng.choice(AWKWARD + CORRUPT))
    return generate(number, terms, family, structure, hazard, str(rng.choice(methods)), link)


def _covariates(rng, hazard, visits):
    subjects = 84 // visits
    counts = np.full(subjects, visits)
    if hazard == "small":
        counts = rng.integers(2, 5, 6)
    if hazard == "unbalanced":
        counts = np.where(np.arange(subjects) % 3 == 2, 1, rng.integers(2, visits + 1, subjects))
    subject = np.repeat(np.arange(len(counts)), counts)
    n = len(subject)
    x, z = rng.uniform(1, 2, (2, n))
    if hazard == "ties":
        x, z = np.round(x * 9) / 9, np.round(z * 4) / 4
    stages = ["early", "mid", "late"]
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "id": [f"s{i:02}" for i in subject],
            "g": np.array(["a", "b", "c"])[subject % 3],
            "stage": pd.Categorical(rng.permutation(np.resize(stages, n)), stages, ordered=True),
            "region": rng.permutation(np.resize(list(REGIONS), n)),
            "month": rng.permutation(np.arange(n) % 12 + 1),
            "visit": np.concatenate([np.arange(count) for count in counts]),
            "w": rng.integers(1, 5, n),
            "exposure": rng.uniform(0.7, 1.4, n),
        }
    )


def _effects(rng, data):
    x, z, subject = data["x"].to_numpy(), data["z"].to_numpy(), pd.factorize(data["id"])[0]
    intercepts, slopes = rng.normal(0, 0.4, (2, subject.max() + 1))[:, subject]
    effects = {
        "x": np.sin(rng.uniform(2, 6) * x),
        "l": x - 1.5,
        "q": 3 * (x - 1.5) ** 2,
        "z": z - 1.5,
        "g": data["g"].map({"a": 0.0, "b": 0.5, "c": -0.4}).to_numpy(float),
        "m": 0.7 * np.cos(data["month"].to_numpy() * np.pi / 6),
        "r": 0.3 * data["region"].map(lambda label: ord(label) - ord("C")).to_numpy(float),
        "i": intercepts,
        "s": slopes * z,
    }
    # An effect that is absent puts its SD on the boundary.
    return {letter: effect * (rng.random() < 0.85) for letter, effect in effects.items()}


def _noise(rng, data, structure):
    """Return standard normal errors with a correlation that the structure can represent."""
    lags = np.abs(np.subtract.outer(*[data["visit"].to_numpy()] * 2))
    same = np.equal.outer(*[pd.factorize(data["id"])[0]] * 2)
    within = {
        None: 0.0,
        "nugget": 0.7 * 0.7**lags,
        "gaussian": 0.7 * np.exp(-((lags / 2) ** 2)),
        "symmetry": 0.4,
    }.get(structure, 0.5**lags)
    return np.linalg.cholesky(same * np.where(lags, within, 1.0)) @ rng.normal(size=len(data))


INVERSES = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": np.reciprocal,
    "sqrt": np.square,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": stats.gumbel_l.cdf,
    "cauchit": stats.cauchy.cdf,
}


def _response(rng, family, mu, weights, noise):
    n = len(mu)
    match family:
        case "gaussian":
            return mu + 0.4 * noise / np.sqrt(weights)
        case "lognormal":
            return mu * np.exp(0.4 * noise / np.sqrt(weights))
        case "student_t":
            return mu + 0.3 * rng.standard_t(5, n)
        case "binomial":
            return rng.binomial(weights.astype(int), mu) / weights
        case "beta_binomial":
            return rng.binomial(weights.astype(int), rng.beta(6 * mu, 6 * (1 - mu))) / weights
        case "multinomial":
            logits = np.outer(special.logit(mu), [0, 1, -0.7, 0.3][: rng.integers(3, 5)])
            return np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
        case "shash":
            return mu + 0.3 * np.sinh((np.arcsinh(rng.normal(size=n)) + 0.3) / 0.8)
        case "poisson":
            return rng.poisson(mu)
        case "negative_binomial":
            return rng.negative_binomial(3, 3 / (3 + mu))
        case "gamma":
            return rng.gamma(4 * weights, mu / (4 * weights))
        case "weibull":
            return mu * rng.weibull(2, n)
        case "hazard":
            return np.log1p(rng.exponential(size=n) * 10 / mu)
        case "beta":
            return rng.beta(12 * mu, 12 * (1 - mu)).clip(1e-12, 1 - 1e-12)
        case "tweedie":
            return rng.gamma(rng.poisson(np.sqrt(mu)), np.sqrt(mu))
        case "ordinal":
            return np.digitize(special.logit(mu) + rng.logistic(size=n), [-1, 0, 1.2]) + 1
    counts = _response(rng, re.sub("zero_inflated_|hurdle_", "", family), mu, weights, noise)
    while family.startswith("hurdle") and not counts.all():
        again = _response(rng, family.removeprefix("hurdle_"), mu, weights, noise)
        counts = np.where(counts > 0, counts, again)
    return counts * (rng.random(n) > 0.25)


def _corrupt(rng, data, family, hazard):
    y, bounded = (
        data["y"],
        family in ("binomial", "beta_binomial", "beta", "ordinal", "multinomial"),
    )
    if hazard == "outliers":
        data.loc[rng.integers(len(y)), "x"] = 12.0
        if not bounded:
            data.loc[rng.integers(len(y)), "y"] = 50 * np.ceil(y.abs().max())
    elif hazard == "separation":
        data["y"] = np.where(data["x"] > 1.5, y.max() if bounded else y, y.min())
    elif hazard == "zero group":
        data["y"] = y.mask(
            data["g"] == "b", y.min() if family in ("gamma", "lognormal", "beta") else 0
        )
