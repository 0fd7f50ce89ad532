"""The data sets that ship with the package, and where each came from."""

from pathlib import Path

import pandas as pd

from bgam.arguments import choice

_DESCRIPTIONS = {
    "airquality": (
        "Measured in New York from May to September 1973, by the State's Department of "
        "Conservation and the National Weather Service, as in R's airquality. Each day's ozone "
        "in ppb (ozone), sunlight in Langleys (solar), wind in mph (wind) and temperature in "
        "degrees Fahrenheit (temp). The first two have gaps."
    ),
    "bcg": (
        "Measured in 13 trials (study) of BCG vaccine, gathered by Colditz et al. (1994), as in "
        "metadat's dat.bcg. The log risk ratio of tuberculosis (log_rr), its sampling variance "
        "(variance), and the trial's distance from the equator in degrees (latitude)."
    ),
    "binary_trial": (
        "Simulated. A binary outcome (y) at 8 irregular visits (week) of 300 subjects (id) in "
        "two arms (arm), with a subject intercept SD of 1.5 on the logit scale."
    ),
    "birthwt": (
        "Measured; from Hosmer and Lemeshow (1989), as in MASS's birthwt. Whether each of 189 "
        "births was below 2.5 kg (low), with the mother's smoking (smoke), age (age), weight in "
        "pounds (lwt) and race (race)."
    ),
    "bp24": (
        "Simulated, with invented parameters. Half-hourly (hour) log diastolic blood pressure "
        "(log_dbp) of 222 children (id, age), 87 of them with sleep apnoea (group); 10% of the "
        "readings are missing. Subject SD 0.06, serial SD 0.09 with a range of 1.5 hours, noise "
        "SD 0.10. The design is that of 'Semiparametric Mixed Models for Medical Monitoring "
        "Data: An Overview', whose data are private."
    ),
    "co2": (
        "Measured by Potvin, Lechowicz and Tardif (1990), as in R's CO2. Carbon dioxide uptake "
        "(uptake) of 12 grass plants (plant) from two origins (type), chilled or not "
        "(treatment), at 7 concentrations (conc)."
    ),
    "epilepsy": (
        "Measured; from Thall and Vail (1990), as in MASS's epil. Seizures (seizures) in four "
        "fortnights (period) of 59 patients (subject, age) randomised to progabide or placebo "
        "(arm), with their count in the 8 weeks before (baseline)."
    ),
    "factor_additive": (
        "Simulated with mgcv's gamSim(5), as drawn in QCBS R Workshop 8. A response (y), a "
        "factor of four levels (x0) and three covariates (x1, x2, x3), of which x3 has no effect."
    ),
    "four_normal": (
        "Simulated with mgcv's gamSim(1), from the Gu and Wahba test functions. A Gaussian "
        "response (y) and four covariates (x0 to x3), of which x3 has no effect."
    ),
    "four_poisson": (
        "Simulated with mgcv's gamSim(1), from the Gu and Wahba test functions. A count (y) "
        "and four covariates (x0 to x3), of which x3 has no effect."
    ),
    "gag_urine": (
        "Measured by Susan Prosser, University of Oxford, as in MASS's GAGurine. The "
        "concentration of glycosaminoglycans (gag) in the urine of 314 children aged up to 17 "
        "years (age)."
    ),
    "herbicides": (
        "Measured by Nina Cedergreen; from Sorensen et al. (2007), as in drc's glymet. Relative "
        "growth rate (growth) at 8 doses (dose) of each of 7 mixtures (percent) of glyphosate and "
        "metsulfuron-methyl, and in 5 controls, which have no mixture."
    ),
    "nottem": (
        "Measured; from Anderson (1976), as in R's nottem. Mean air temperature at Nottingham "
        "in degrees Fahrenheit (temp) for each month (month) of 1920 to 1939 (year)."
    ),
    "pbc_visits": (
        "Measured in the Mayo Clinic's trial in primary biliary cirrhosis (Murtaugh et al. 1994), "
        "as in survival's pbcseq. Serum bilirubin in mg/dl (bilirubin) and albumin in g/dl "
        "(albumin) at each visit (day) of 312 patients (id), with their age at entry (age), the "
        "day on which follow-up ended (end) and why (outcome)."
    ),
    "pima": (
        "Measured by the US National Institute of Diabetes and Digestive and Kidney Diseases "
        "(Smith et al. 1988), as in MASS's Pima.tr2. Diabetes (diabetes), plasma glucose "
        "(glucose), age (age), body mass index (bmi) and triceps skinfold in mm (skinfold) of 300 "
        "women. The skinfold is missing for 98, and the body mass index for 3."
    ),
    "saturating": (
        "Simulated by the recipe of QCBS R Workshop 8, and equal to its first example. A "
        "response (y) that rises with a covariate (x) and levels off."
    ),
    "subject_curves": (
        "Simulated. A response (y) at 30 times (t) for 40 subjects (id), each with its own curve."
    ),
    "tumour_oxygen": (
        "Simulated by the recipe of Mundo et al. (2022), doi:10.1002/sim.9505, and equal to the "
        "data of their Appendix A. Tumour oxygen saturation (StO2) on 5 days (Day) for 10 "
        "subjects (subject) in each of two groups (Group), floored at 0.0001."
    ),
    "veteran": (
        "Measured; from Kalbfleisch and Prentice (1980), as in R's survival package. A randomised "
        "trial of two chemotherapies (arm) in 137 men with lung cancer: days of follow-up (time), "
        "death (died), cell type (celltype), Karnofsky's performance score (karno), months since "
        "diagnosis (diagtime), age, and earlier therapy (prior)."
    ),
}

# Reference levels of the published analysis; sorting would put the other level first.
CO2_LEVELS = {"type": ("Quebec", "Mississippi"), "treatment": ("nonchilled", "chilled")}


def names() -> tuple[str, ...]:
    """List the data sets that `load` knows."""
    return tuple(_DESCRIPTIONS)


def describe(name: str) -> str:
    """Say what a data set holds, whether it is measured or simulated, and whose it is.

    Parameters
    ----------
    name : str
        One of `names()`.
    """
    choice("data set", name, names())
    return _DESCRIPTIONS[name]


def load(name: str) -> pd.DataFrame:
    """Read a bundled data set.

    Parameters
    ----------
    name : str
        One of `names()`. `describe(name)` gives its columns and its credit.

    Returns
    -------
    pandas.DataFrame
        A fresh copy.

    Examples
    --------
    >>> load("tumour_oxygen").shape
    (100, 4)
    """
    choice("data set", name, names())
    data = pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv")
    if name == "co2":
        data = data.astype({c: pd.CategoricalDtype(levels) for c, levels in CO2_LEVELS.items()})
    return data
