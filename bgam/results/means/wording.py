"""An estimand in words: its name on an axis, and the notes beside its table."""

from collections.abc import Sequence
from dataclasses import replace

from bgam.results.estimates.meaning import Meaning
from bgam.results.means.estimand import Estimand
from bgam.results.means.scales import RANDOM, TIMED

_SHORT = {"typical": "typical subject", "population": "population average", "new": "new subject"}


def meaning_of(estimand: Estimand, remarks: Sequence[str]) -> Meaning:
    """Say what the mean is, ending with some `remarks` on its rows."""
    design, family, link = estimand.spec.design, estimand.spec.family, _link(estimand)
    if estimand.partial:
        first, *others = (design.terms[number] for number in estimand.terms)
        name = first.parent if any(t.parent == first.parent for t in others) else first.label
        notes = ("A partial effect, on the link scale.", *remarks)
        return Meaning(label=name, notes=notes, neutral=0.0, link="partial")
    whose = RANDOM[estimand.random] if estimand.varying else "no random effects enter"
    if estimand.known:
        labels = ", ".join(design.terms[number].label for number in estimand.known)
        whose = f"{whose}; but " * bool(estimand.varying) + f"each level named has its own {labels}"
    own = [f"Scale: {estimand.scale}.", f"Random: {estimand.random} ({whose})."]
    if estimand.scale in TIMED and design.clock and design.clock.first > 0:
        own.append(f"Given survival to the first entry, {estimand.time} = {design.clock.first:g}.")
    if left_out := [t.label for i, t in enumerate(design.terms) if i not in estimand.terms]:
        own.append(f"Left out: {', '.join(left_out)}.")
    short = "all subjects" if estimand.q and estimand.averaged else _SHORT.get(estimand.random)
    observable = estimand.parameter == "mu" and estimand.scale != "probability" and not link
    observable &= estimand.observed or not (estimand.is_timed or family.running)
    return Meaning(
        label=_label(estimand),
        qualifiers=(short,) if estimand.varying and short else (),
        notes=(*own, *remarks),
        observable=observable and family.has_response,
        is_hazard=estimand.scale == "cumulative_hazard"
        or (family.running and not estimand.is_timed),
        link=link,
    )


def _label(estimand: Estimand) -> str:
    """Return a name for the quantity, to stand on an axis."""
    family, response = estimand.spec.family, estimand.spec.response.label
    if not family.has_response:
        return response
    if own := family.describe_predictor(estimand.parameter, response):
        return own
    if estimand.parameter != "mu":
        name = f"{estimand.parameter} of {response}"
        return f"{_link(estimand)}({name})" if _link(estimand) else name
    if estimand.q:
        return f"centile of {response}"
    if estimand.scale in TIMED:
        return estimand.scale.replace("_", " ")
    if family.running:
        return "log hazard" if estimand.scale == "link" else "hazard"
    if estimand.scale == "probability":
        return f"probability of {response}"
    if estimand.scale == "response":
        plain = estimand.expressions[0] is replace(estimand, bare=False).expressions[0]
        if not plain:
            return f"mu of {response}"
        return f"{'probability of' if family.has_trials else 'mean'} {response}"
    if family.link.is_identity:
        return f"linear predictor of {response}"
    return f"{response} on the {family.link.name} scale"


def _link(estimand: Estimand) -> str | None:
    """Return the link through which the quantity is seen, unless it is on its own scale."""
    link = estimand.link_of(estimand.parameter)
    return None if estimand.scale != "link" or link.is_identity else link.name
