"""Run every check that applies to a fit, and report on them together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bgam.diagnostics.checks.autocorrelation import serial_findings
from bgam.diagnostics.checks.basis_size import find_patterns
from bgam.diagnostics.checks.dispersion import dispersion_findings, is_categorical
from bgam.diagnostics.checks.influence import influence_findings
from bgam.diagnostics.checks.prior_predictive import prior_findings
from bgam.diagnostics.checks.proportionality import proportionality_findings
from bgam.diagnostics.checks.sensitivity import sensitivity_findings
from bgam.diagnostics.concurvity import concurvity_findings
from bgam.diagnostics.finding import WHOLE_MODEL, Finding
from bgam.diagnostics.linearised import Linearised
from bgam.diagnostics.residuals import Fitted
from bgam.diagnostics.subjects import find_subjects
from bgam.document import Body, Document
from bgam.engines.convergence import shortfalls
from bgam.posterior import Posterior
from bgam.specification import Specification

TITLES = {
    "convergence": "Convergence",
    "separation": "Separation",
    "basis_size": "Basis size",
    "nonlinearity": "Nonlinearity",
    "proportional_hazards": "Proportional hazards",
    "concurvity": "Concurvity",
    "dispersion": "Dispersion",
    "excess_zeros": "Excess zeros",
    "autocorrelation": "Autocorrelation",
    "prior_sensitivity": "Prior sensitivity",
    "prior_predictive": "Prior predictions",
    "influence": "Influential rows and subjects",
}


@dataclass(frozen=True, eq=False, repr=False)
class Verdict(Document):
    """What `Fit.check` found. It prints as text and shows as HTML.

    Attributes
    ----------
    findings
        One row for each problem: ``kind``, ``term`` and ``message``. Empty if there is none.
    """

    findings: pd.DataFrame


def check(spec: Specification, posterior: Posterior) -> Verdict:
    """Check a fit."""
    fitted = Fitted(spec, posterior)
    findings = concurvity_findings(fitted)
    if posterior.is_prior:
        findings += prior_findings(spec, posterior)
    else:
        findings += _fitting_findings(posterior)
        with np.errstate(all="ignore"):
            findings += _residual_findings(fitted)
        if posterior.sampled:
            findings += sensitivity_findings(spec, posterior.sampled)
    findings.sort(key=lambda finding: list(TITLES).index(finding.kind))
    kinds = {finding.kind for finding in findings}
    sections: list[tuple[str, Body]] = [
        (title, [finding.message for finding in findings if finding.kind == kind])
        for kind, title in TITLES.items()
        if kind in kinds
    ]
    if passed := [TITLES[kind].lower() for kind in _applicable(fitted) if kind not in kinds]:
        sections.append(("", f"Nothing found in: {'; '.join(passed)}."))
    count = f"{len(findings) or 'no'} problem{'s' * (len(findings) != 1)}"
    table = pd.DataFrame(findings, columns=list(Finding._fields), dtype=str)
    return Verdict(f"Check of the {posterior.method.upper()} fit: {count} found", sections, table)


def _applicable(fitted: Fitted) -> list[str]:
    """List the kinds of problem that this fit was searched for."""
    spec, posterior = fitted.spec, fitted.posterior
    if posterior.is_prior:
        return ["concurvity", "prior_predictive"]
    family, kinds = spec.family, {term.kind for term in spec.design.terms}
    categorical = is_categorical(spec)
    applies = {
        "separation": family.discrete or family.running,
        "proportional_hazards": family.running,
        "basis_size": "smooth" in kinds,
        "nonlinearity": "parametric" in kinds,
        "dispersion": posterior.has_likelihood and not (categorical or family.running),
        "excess_zeros": posterior.has_likelihood and not categorical and family.discrete,
        "autocorrelation": posterior.has_likelihood and not family.running,
        "prior_sensitivity": posterior.is_bayesian,
        "prior_predictive": False,
    }
    return [kind for kind in TITLES if applies.get(kind, True)]


def _fitting_findings(posterior: Posterior) -> list[Finding]:
    """Repeat what the fit warned about."""
    findings = [
        Finding(problem.kind, ", ".join(problem.terms) or WHOLE_MODEL, problem.message)
        for problem in posterior.problems
    ]
    warned = any(finding.kind == "convergence" for finding in findings)
    faults = shortfalls(posterior.convergence, posterior.size) if posterior.convergence else {}
    if faults and not warned:
        message = f"The chains have {' and '.join(faults.values())}. Try more draws."
        findings.append(Finding("convergence", WHOLE_MODEL, message))
    return findings


def _residual_findings(fitted: Fitted) -> list[Finding]:
    model, subjects = Linearised(fitted), find_subjects(fitted)
    # A GEE's sandwich allows for any correlation within its subjects, and for any variance.
    robust = not fitted.posterior.has_likelihood
    patterns = find_patterns(model, "mu", subjects[0].codes if robust and subjects else None)
    findings: list[Finding] = []
    if fitted.spec.family.running:
        # A row has one event at most, so there is no dispersion or series to get wrong.
        findings = [pattern.finding() for pattern in patterns] + proportionality_findings(fitted)
        return findings + influence_findings(model, subjects, rows=True)
    if not robust:
        findings, patterns = serial_findings(model, subjects, patterns)
    spread = dispersion_findings(model, patterns)
    for predictor in fitted.spec.design.predictors[1:]:
        patterns += find_patterns(Linearised(fitted, predictor), predictor, None)
    findings += [pattern.finding() for pattern in patterns]
    # Where the family's variance is wrong, far rows are a symptom and no separate problem.
    wrong = fitted.spec.family.discrete and (robust or bool(spread))
    return [*findings, *spread, *influence_findings(model, subjects, rows=not wrong)]
