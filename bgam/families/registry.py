"""The families by name."""

from bgam.errors import BgamError, listing, unknown
from bgam.families.base import Family
from bgam.families.beta import Beta
from bgam.families.beta_binomial import BetaBinomial
from bgam.families.binomial import Binomial
from bgam.families.gamma import Gamma
from bgam.families.gaussian import Gaussian
from bgam.families.hazard import Hazard
from bgam.families.hurdle import HurdleGamma, HurdleLogNormal, HurdleNegativeBinomial, HurdlePoisson
from bgam.families.links import LINKS
from bgam.families.lognormal import LogNormal
from bgam.families.multinomial import Multinomial
from bgam.families.negative_binomial import NegativeBinomial
from bgam.families.ordinal import Ordinal
from bgam.families.poisson import Poisson
from bgam.families.response import RawResponse
from bgam.families.shash import Shash
from bgam.families.student_t import StudentT
from bgam.families.tweedie import Tweedie
from bgam.families.weibull import Weibull
from bgam.families.zero_inflated import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "bernoulli": Binomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "negative_binomial": NegativeBinomial,
    "beta": Beta,
    "beta_binomial": BetaBinomial,
    "shash": Shash,
    "hurdle_poisson": HurdlePoisson,
    "hurdle_negative_binomial": HurdleNegativeBinomial,
    "hurdle_gamma": HurdleGamma,
    "hurdle_lognormal": HurdleLogNormal,
    "student_t": StudentT,
    "lognormal": LogNormal,
    "tweedie": Tweedie,
    "ordinal": Ordinal,
    "multinomial": Multinomial,
    "zero_inflated_poisson": ZeroInflatedPoisson,
    "zero_inflated_negative_binomial": ZeroInflatedNegativeBinomial,
    "hazard": Hazard,
    "weibull": Weibull,
}

# What to write for the names of R, mgcv and brms. They are not aliases, since some differ in
# their default link or their parameters.
_ELSEWHERE = {
    **{name: f"family={name!r}" for name in FAMILIES},
    "gamma": "family='gamma', whose default link is 'log'; R's default is link='inverse'",
    "normal": "family='gaussian'",
    "nb": "family='negative_binomial'",
    "negbin": "family='negative_binomial'",
    "negbinomial": "family='negative_binomial'",
    "betar": "family='beta'",
    "scat": "family='student_t'",
    "student": "family='student_t'",
    "t": "family='student_t'",
    "tw": "family='tweedie'",
    "ocat": "family='ordinal'",
    "multinom": "family='multinomial'",
    "categorical": "family='multinomial'",
    "cumulative": "family='ordinal'",
    "zip": "family='zero_inflated_poisson', a mixture where mgcv's is a hurdle model",
    "ziplss": "family='hurdle_poisson' with a second formula, 'hu ~ ...'",
    "hurdle_negbinomial": "family='hurdle_negative_binomial'",
    "truncated_poisson": "family='hurdle_poisson'",
    "truncated_nbinom2": "family='hurdle_negative_binomial'",
    "zigamma": "family='hurdle_gamma'",
    "betabinomial": "family='beta_binomial'",
    "shasho2": "family='shash'",
    "zero_inflated_negbinomial": "family='zero_inflated_negative_binomial'",
    "gaulss": "family='gaussian' with a second formula, 'sigma ~ ...'",
    "gammals": "family='gamma' with a second formula, 'shape ~ ...'",
    "cnorm": "family='gaussian' with the response censored(y, status)",
    "cpois": "family='poisson' with the response censored(y, status)",
    **dict.fromkeys(
        ("cox", "cox.ph", "coxph", "cox_ph"), "family='hazard' with the response Surv(time, event)"
    ),
    "exponential": "family='weibull' with fixed={'shape': 1}",
    "quasipoisson": "family='negative_binomial' for overdispersed counts",
    "quasibinomial": "family='beta_binomial' for successes out of trials, or else family='beta'",
}


def get_family(name: str, link: str | None = None) -> Family:
    """Return the family called `name`, with its default link unless `link` names another."""
    if not isinstance(name, str) or name not in FAMILIES:
        stem, bracket, _ = str(name).partition("(")
        if advice := _ELSEWHERE.get(stem.strip().lower()):
            also = " A link goes in link=." if bracket else ""
            raise BgamError(f"Unknown family {name!r}. Use {advice}.{also}")
        raise unknown("family", name, FAMILIES)
    kind = FAMILIES[name]
    if link is None:
        link = kind.links[0]
    if not isinstance(link, str) or link not in kind.links:
        raise BgamError(f"Family {name!r} has no link {link!r}. Choose from {listing(kind.links)}.")
    return kind(LINKS[link])


def check_censoring(family: Family, raw: RawResponse) -> None:
    """Refuse a censored response that a family cannot take, naming those that can."""
    if raw.timed and not family.lifetime:
        able = [name for name, kind in FAMILIES.items() if kind.lifetime]
        raise BgamError(
            f"Surv() is a time to an event, which family {family.name!r} cannot take. Pass "
            f"family= one of {listing(able)}; 'hazard' is the one like Cox's model."
        )
    if raw.entry is not None and not family.running:
        raise BgamError(
            f"Family {family.name!r} takes Surv(time, event) only. For late entry, or for "
            "covariates that change, use family='hazard'."
        )
    if family.running and not raw.timed:
        raise BgamError(
            f"Family {family.name!r} needs the response Surv(time, event) or Surv(start, stop, "
            "event). For left or interval censoring use 'weibull', 'lognormal' or 'gamma'."
        )
    if raw.status is not None and not (family.censorable or raw.timed):
        able = [name for name, kind in FAMILIES.items() if kind.censorable]
        raise BgamError(
            f"Response {raw.label!r} is censored, which family {family.name!r} cannot take. "
            f"Use one of {listing(able)}."
        )
