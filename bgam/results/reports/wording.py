"""Plain words for the rows and columns of a summary."""

import numpy as np
import pandas as pd

from bgam.design.readings import variables_of
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.term_priors import prior_of
from bgam.design.terms.term import Term
from bgam.specification import LATENT_SD, Specification, unpenalised_key

# By a parameter's name, without any label. One that is not here goes unexplained.
OF_FAMILIES = {
    "shape": "larger means less spread",
    "theta": "larger means less overdispersion",
    "nu": "degrees of freedom: smaller means heavier tails",
    "df": "degrees of freedom of these effects",
    "skew": "positive means a longer upper tail",
    "tail": "below 1 means heavier tails than a normal's",
    "zi": "share of extra zeros",
    "hu": "share of zeros",
    "cutpoint": "threshold between these categories",
    "gap": "width of this category",
    "power": "the variance grows as this power of the mean",
    "relative_phi": "phi in units of the response's mean",
}
OF_ERRORS = {
    "phi": "autoregressive coefficient",
    "theta": "moving-average coefficient",
    "rho": "correlation within a series",
    "range": "distance over which the correlation fades",
    "nugget": "share of variance that is uncorrelated",
}
# An SD that is this far below its upper limit was estimated as zero.
VANISHED = 1e-3


def explained(spec: Specification, table: pd.DataFrame) -> pd.DataFrame:
    """Add what each hyperparameter means, and show an SD that has vanished as zero."""
    meanings = {
        p.key: _of_penalty(t, j) for t in spec.design.terms for j, p in enumerate(t.penalties)
    }
    sds = [key for key in meanings if key in table.index]
    if spec.latent:
        meanings[LATENT_SD] = "SD of the serial process"
    # The errors' names are told from a family's, such as phi, by who reports them.
    ones = {p.key: p.start for p in spec.parameters} | dict(spec.fixed)
    serial = spec.series.report(ones) if spec.series else {}
    for key in table.index.difference(list(meanings)):
        name = key.partition("[")[0]
        if spec.series is not None and name in serial:
            meanings[key] = OF_ERRORS.get(name.removeprefix(spec.series.prefix), "")
        elif name == "corr":
            meanings[key] = "correlation of these two effects"
        elif name == "sigma":
            meanings[key] = "residual SD" if spec.family.normal_errors else "scale of the errors"
            meanings[key] += " of the logarithm" * spec.family.transformed
            meanings[key] += " at this visit" * (key != name)
        elif name == "phi":
            larger = "more" if spec.family.dispersion else "less"
            meanings[key] = f"larger means {larger} spread"
        else:
            meanings[key] = OF_FAMILIES.get(name, "")
    table = table.assign(meaning=pd.array([meanings[key] for key in table.index], "str"))
    if "upper" in table:
        table.loc[table["sd"] == 0, "meaning"] += " (fixed)"
        gone = table.index.isin(sds) & (table["estimate"] < VANISHED * table["upper"])
        table.loc[gone, ["estimate", "lower"]] = 0.0
        table.loc[gone, "sd"] = np.nan
    return table


def _of_penalty(term: Term, number: int) -> str:
    if term.grouping is None:
        return "wiggliness of the curve"
    between = f"between levels of {term.grouping.label}"
    size = "SD" if prior_of(term).gaussian else "scale"
    if isinstance(term, SmoothTerm):
        return f"{size} of the curves {between}"
    if not any(True for _ in variables_of(term)):
        return f"{size} {between}"
    name = term.names[number] if len(term.penalties) == term.width else "the effects"
    return f"{size} of {name} {between}"


def priors(spec: Specification) -> pd.DataFrame:
    """List the priors by their keys, leaving out the terms that only share in the joint one."""
    shared = {f"part of {unpenalised_key(name)}" for name in spec.design.predictors}
    rows = [row for row in spec.describe_priors() if row[1] not in shared]
    return pd.DataFrame(rows, columns=["key", "prior"])


def legend(spec: Specification) -> list[str]:
    """Say what the scale of the coefficients is, and what the edf are."""
    kinds, link = {term.kind for term in spec.design.terms}, spec.family.link
    lines = [] if link.is_identity else [f"Coefficients and SDs are on the {link.name} scale."]
    for each in spec.modelled:
        if bounds := np.isfinite([each.lower, each.upper]).sum():
            lines.append(
                f"The terms of {each.key} are on the {('log', 'logit')[bounds - 1]} scale."
            )
    words = "edf is how many coefficients a term is worth after shrinkage"
    if "smooth" in kinds:
        lines.append(f"{words}; a curve with an edf of 1 is a straight line.")
    elif "random" in kinds:
        lines.append(f"{words}.")
    return lines
