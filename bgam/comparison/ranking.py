"""Rank fits of the same observations."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from bgam.arguments import read_seed
from bgam.arrays import Ints
from bgam.comparison.comparable import FitLike, matching_rows, require_fit
from bgam.comparison.nested_tests import LEAST_DF, Candidate, Ladder
from bgam.comparison.nesting import random_labels
from bgam.comparison.units import group_labels, names_columns, read_units
from bgam.document import Body, Document, Reported
from bgam.errors import BgamError, listing

# Differences in elpd below this are too small to matter, and their SEs are unreliable.
SMALL_ELPD = 4.0
SMALL_AIC = 2.0


class Comparison(Reported, pd.DataFrame):
    """The ranking of `compare`: a DataFrame, best fit first, that prints as a full report.

    Whatever is selected or computed from it is a plain DataFrame or Series.

    Attributes
    ----------
    anova, likelihood_ratios
        Tests between nested empirical-Bayes fits; empty where there are none.
    """

    _metadata = ["_report", "anova", "likelihood_ratios"]  # noqa: RUF012

    def __init__(
        self,
        report: Document,
        table: pd.DataFrame,
        anova: pd.DataFrame | None = None,
        likelihood_ratios: pd.DataFrame | None = None,
    ) -> None:
        super().__init__(table)
        self._report = report
        self.anova = pd.DataFrame(anova)
        self.likelihood_ratios = pd.DataFrame(likelihood_ratios)

    @property
    def table(self) -> pd.DataFrame:
        """The ranking alone, as a plain DataFrame."""
        return self.copy()

    def _document(self) -> Document:
        return self._report


def compare(
    fits: Mapping[str, FitLike],
    *,
    group: Any = None,
    k: int | None = None,
    refit: bool | None = None,
    executor: Executor | None = None,
    seed: int | None = 0,
    progressbar: bool = True,
) -> Comparison:
    """Compare fits of the same observations.

    Fits by NUTS are ranked by leave-one-out cross-validation. Empirical-Bayes fits are ranked by
    the corrected AIC, and nested ones are tested against each other.

    Parameters
    ----------
    fits
        Two or more fits, by name.
    group
        Leave out whole groups, as in `Fit.loo`. One of the models having the column is enough.
    k
        Rank by k-fold cross-validation, on the same folds. It works for empirical Bayes too.
    refit, executor, seed, progressbar
        As in `Fit.loo`.

    Returns
    -------
    Comparison
        A DataFrame with the best fit first, which prints as a report. Its ``anova`` and
        ``likelihood_ratios`` hold the tests.

    Raises
    ------
    BgamError
        If the criteria would not be comparable: other rows, responses, censoring or weights, a
        discrete family against a continuous one, NUTS against empirical Bayes, or a GEE.

    Examples
    --------
    >>> bgam.compare({"line": bgam.Model("y ~ x", data).fit(), "curve": fit})
    """
    _check_fits(fits, any_method=k is not None)
    first, *_ = fits
    orders = {
        name: matching_rows(fits[first].specification, fit.specification, (first, name))
        for name, fit in fits.items()
    }
    if k is not None and refit is not None:
        raise BgamError("refit= is for leave-one-out; with k= every fold is refitted. Drop it.")
    if k is not None or fits[first].posterior.is_bayesian:
        options = {"executor": executor, "progressbar": progressbar, "seed": read_seed(seed)}
        return _by_prediction(fits, orders, group, k, refit, options)
    for name, value in {"group": group, "refit": refit, "executor": executor}.items():
        if value is not None:
            raise BgamError(
                f"{name}= is for cross-validation, and empirical-Bayes fits are compared by AIC. "
                "Add k=10 to cross-validate them, or fit by NUTS."
            )
    return _by_criteria(fits, orders)


def _check_fits(fits: Mapping[str, FitLike], any_method: bool) -> None:
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise BgamError(
            "compare takes a dict of two or more fits by name: compare({'a': fit_a, 'b': fit_b})."
        )
    for name, fit in fits.items():
        require_fit(repr(name), fit)
        if not fit.posterior.has_likelihood:
            raise BgamError(
                f"{name!r} is a GEE, which has no likelihood to compare. Test its terms with "
                "fit.anova(), or fit a Model with random effects."
            )
        if fit.posterior.is_prior:
            raise BgamError(f"{name!r} holds draws of the prior. Compare fits from model.fit().")
        if fit.posterior.is_pooled:
            raise BgamError(
                f"{name!r} is pooled over imputations. Compare the models on each data set, or "
                "test terms with fit.anova()."
            )
    sampled = [name for name, fit in fits.items() if fit.posterior.is_bayesian]
    if 0 < len(sampled) < len(fits) and not any_method:
        raise BgamError(
            f"The Bayesian fits ({listing(sampled)}) have a LOO score and the empirical-Bayes "
            f"ones ({listing(name for name in fits if name not in sampled)}) an AIC, which cannot "
            "be ranked together. Fit all by one method, or pass k=10 to cross-validate all. For "
            "two fits of one model, see bgam.agreement."
        )


def _by_prediction(
    fits: Mapping[str, FitLike],
    orders: Mapping[str, Ints],
    group: Any,
    k: int | None,
    refit: bool | None,
    options: Mapping[str, Any],
) -> Comparison:
    from bgam.comparison.cross_validation import kfold, loo
    from bgam.comparison.scores import stacking_weights

    labels = None if group is None else _shared_labels(fits, orders, group)
    dealt = read_units(next(iter(fits.values())).specification, None).by_label
    totals, pointwise = {}, {}
    result: Any
    for name, fit in fits.items():
        spec, order = fit.specification, orders[name]
        own = None if labels is None else labels[np.argsort(order)]
        if k is None:
            result, scores = loo(spec, fit.posterior, own, refit=refit, **options)
        else:
            same = order[dealt] if own is None else None
            result, scores = kfold(spec, fit.posterior, k, own, order=same, **options)
        if not np.isfinite(result.elpd):
            raise BgamError(
                f"{name!r} gives a left-out row no density at all, so it cannot be ranked. Use a "
                "link that keeps its mean in range."
            )
        totals[name] = {key: getattr(result, key) for key in ("elpd", "se", "p", "warning")}
        # Where each score stands among the first model's.
        places = scores.unit if own is not None else np.argsort(order)[scores.unit]
        aligned = np.argsort(places, kind="stable")
        pointwise[name] = scores.elpd[aligned]
    table = pd.DataFrame.from_dict(totals, orient="index").rename_axis("model")
    table = table.sort_values("elpd", ascending=False, kind="stable")
    elpd = np.column_stack([pointwise[name] for name in table.index])[np.argsort(aligned)]
    table.insert(0, "rank", np.arange(len(table)))
    table.insert(4, "elpd_diff", table["elpd"] - table["elpd"].iloc[0])
    table.insert(5, "dse", [scores.error(column - elpd[:, 0], ddof=0) for column in elpd.T])
    # The optimiser stops just short of zero.
    table.insert(6, "weight", stacking_weights(elpd, scores.copies).round(6))

    best, second = table.index[:2]
    gap, error = abs(table["elpd_diff"].iloc[1]), table["dse"].iloc[1]
    lead = f"{gap:.1f} in elpd (SE {error:.1f})"
    verdict = (
        f"{best!r} predicts best, ahead of {second!r} by {lead}."
        if gap > max(SMALL_ELPD, 2 * error)
        else f"The data do not separate {best!r} from {second!r}: it leads by only {lead}."
    )
    notes = ["A higher elpd is better. The weights are for stacking the fits' predictions."]
    specs = [fit.specification for fit in fits.values()]
    if group is None and any(spec.series is not None or random_labels(spec) for spec in specs):
        notes.append(
            "Each row is predicted from all the others, those of its own subject or series "
            "included. To score predictions for new subjects, pass group=."
        )
    if doubtful := list(table.index[table["warning"]]):
        notes.append(f"Some Pareto k are too high in {listing(doubtful)}. Pass refit=True.")
    unit = "rows" if group is None else "groups"
    method = "leave-one-out" if k is None else f"{k}-fold"
    title = f"Comparison by {method} cross-validation of {result.n_data_points:,} {unit}"
    shown = table.drop(columns=["rank", "warning"])
    report = Document(title, [("", verdict), ("Ranking", shown), ("Notes", notes)])
    return Comparison(report, table)


def _shared_labels(
    fits: Mapping[str, FitLike], orders: Mapping[str, Ints], group: Any
) -> pd.Categorical:
    """Read ``group=`` from a model that has it, in the order of the first model's rows."""
    source = next(iter(fits))
    if names_columns(group):
        needed = {group} if isinstance(group, str) else set(group)
        having = (n for n, fit in fits.items() if needed <= set(fit.specification.design.data))
        source = next(having, source)
    labels = group_labels(fits[source].specification, group).to_numpy()[orders[source]]
    return pd.Categorical(labels, ordered=True)  # so that no other model questions them


def _by_criteria(fits: Mapping[str, FitLike], orders: Mapping[str, Ints]) -> Comparison:
    candidates = {}
    for name, fit in fits.items():
        assert fit.posterior.normal
        spec, order = fit.specification.with_normal_priors(), orders[name]
        spec = spec.subset(order) if (np.diff(order) < 0).any() else spec
        candidates[name] = Candidate(spec, fit.posterior.normal.free)
    first, *others = candidates.values()
    criteria = pd.DataFrame([c.posterior.criteria for c in candidates.values()], index=list(fits))
    table = criteria[["df", "loglik", "aic", "bic"]].rename_axis("model")
    table.insert(3, "aic_diff", table["aic"] - table["aic"].min())
    odds = np.exp(-table["aic_diff"] / 2)
    table.insert(4, "weight", odds / odds.sum())
    notes = ["A lower AIC is better. It is conditional on the fitted curves and random effects."]
    if all(first.shares_marginal(other) for other in others):
        table["marginal_loglik"] = -criteria["score"]
    elif all(fit.posterior.maximised == "restricted" for fit in fits.values()):
        notes.append(
            "The REML likelihoods cannot be compared, as the fixed effects or families differ; "
            "the AIC does not use them. For marginal likelihoods, fit by 'ml'."
        )
    if len({fit.posterior.by_prediction_error for fit in fits.values()}) > 1:
        notes.append("GCV's AIC has no correction for smoothing selection, which favours it.")
    table = table.sort_values("aic", kind="stable")

    ladder = Ladder(candidates)
    anova, ratios = ladder.deviance(), ladder.likelihood_ratios()
    notes += _test_notes(ladder, anova, ratios)
    best, second = table.index[:2]
    gap = table["aic_diff"].iloc[1]
    verdict = (
        f"{best!r} has the lowest AIC, {gap:.1f} below {second!r}."
        if gap > SMALL_AIC
        else f"The data do not separate {best!r} from {second!r}: its AIC is only {gap:.1f} lower."
    )
    sections: list[tuple[str, Body]] = [
        ("", verdict),
        ("Ranking", table.round({"weight": 4})),
        ("Analysis of deviance", anova),
        ("Likelihood ratio tests", ratios),
        ("Notes", notes),
    ]
    return Comparison(Document("Comparison by corrected AIC", sections), table, anova, ratios)


def _test_notes(ladder: Ladder, anova: pd.DataFrame, ratios: pd.DataFrame) -> list[str]:
    notes = []
    if not ladder.pairs:
        notes.append("No model is nested in another, so there is no test.")
    tested = {*anova.index[anova["against"].notna()], *ratios.index}
    if untested := list(dict.fromkeys(b for _, b in ladder.pairs if b not in tested)):
        notes.append(
            f"A test of {listing(untested)} needs marginal likelihoods, as there are random "
            "effects or correlated errors. Fit the models by 'ml'."
        )
    if len(anova):
        notes.append(
            "The analysis of deviance takes the smoothness as known, so it is approximate."
        )
        if not all(ladder.fits[name].plain for name in anova.index):
            notes.append("Its deviance is -2 loglik, as the family has parameters besides a scale.")
        if (anova["df"] < LEAST_DF).any():
            notes.append(f"A fit with under {LEAST_DF} more degrees of freedom gets no p-value.")
        if any(random_labels(ladder.fits[name].spec) for name in anova.index):
            notes.append(
                "Random effects absorb what varies between subjects. Test such a term by the "
                "likelihood ratio of 'ml' fits, or by fit.anova()."
            )
    if len(ratios):
        notes.append("A likelihood ratio test that a variance is zero is conservative.")
    return notes
