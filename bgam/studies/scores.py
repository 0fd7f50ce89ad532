"""Score one replicate against the truth, and average the scores of many."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bgam.arrays import Bools, Floats
from bgam.errors import BgamError
from bgam.results.estimates.estimate import Estimate
from bgam.results.estimates.features import stretches

RATES = ("power", "false_positive", "pointwise_coverage", "simultaneous_coverage")
MEASURES = (*RATES, "bias", "rmse", "width", "onset_error")
SIGNS = {"either": (1, -1), "above": (1,), "below": (-1,)}
# A truth within this share of the largest posterior SD of a limit counts as equal to it.
ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class Decision:
    """When a replicate finds an effect: where its band lies wholly on a side of the threshold."""

    prob: float
    band: str
    threshold: float | None
    side: str

    def score(self, estimate: Estimate, truth: Floats | None) -> list[dict[str, Any]]:
        """Return each curve's labels, under ``curve``, and the measures that apply to it."""
        layout, meaning = estimate._layout, estimate._meaning
        bands = {band: estimate._summary(self.prob, band) for band in ("pointwise", "simultaneous")}
        centre, sd, lower, upper = bands[self.band]
        if not len(estimate) or not np.isfinite([centre, lower, upper]).all():
            raise BgamError(f"The {meaning.label} has no finite estimate or limits in some rows.")
        threshold = meaning.neutral if self.threshold is None else self.threshold
        x, curves = layout.along() if layout.is_line else (None, layout.curves)
        labels = {name: layout.grid[name].array for name in layout.by}
        scores = []
        for rows in curves:
            own: dict[str, Any] = {"width": np.mean(upper[rows] - lower[rows])}
            slack = ROUNDING * np.max(sd[rows], initial=0.0, where=np.isfinite(sd[rows]))
            true = None
            if truth is not None:
                if not len(rows := rows[np.isfinite(truth[rows])]):
                    raise BgamError(
                        f"The true {meaning.label} is undefined. Ask about the population or a "
                        "typical subject, and only for features that the true curve has."
                    )
                true = truth[rows]
                error = centre[rows] - true
                own |= {"bias": error.mean(), "rmse": np.sqrt(np.mean(error**2))}
                inside = {
                    band: (low[rows] - slack <= true) & (true <= high[rows] + slack)
                    for band, (_, _, low, high) in bands.items()
                }
                own["pointwise_coverage"] = inside["pointwise"].mean()
                own["simultaneous_coverage"] = inside["simultaneous"].all()
            if threshold is not None:
                own |= self._findings(
                    None if x is None else x[rows],
                    lower[rows] - threshold,
                    upper[rows] - threshold,
                    None if true is None else true - threshold,
                    slack,
                )
            curve = {name: _plain(values[rows[0]]) for name, values in labels.items()}
            scores.append({"curve": curve, **{key: float(value) for key, value in own.items()}})
        return scores

    def _findings(
        self, x: Floats | None, lower: Floats, upper: Floats, true: Floats | None, slack: float
    ) -> dict[str, Any]:
        """Judge a band against a threshold of zero. Arrays here are sides by rows."""
        signs = np.array(SIGNS[self.side])[:, None]
        found = np.where(signs > 0, lower, -upper) - slack
        if true is None:
            return {"power": (found > 0).any()}
        real = signs * true - slack
        hit: Bools = (found > 0) & (real > 0)
        measures: dict[str, Any] = {"false_positive": ((found > 0) & ~hit).any()}
        if (real > 0).any():
            measures["power"] = hit.any()
            if x is not None and len(x) > 1 and (found > 0).any():
                measures["onset_error"] = _onset(x, found) - _onset(x, real)
        return measures


def _onset(x: Floats, margins: Floats) -> float:
    return min(start for margin in margins for start, _ in stretches(x, margin))


def _plain(label: Any) -> Any:
    """Return a label as JSON can hold it."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, bool | int | float | str) else str(label)


def average(measure: str, values: Floats) -> tuple[float, float]:
    """Return a measure over the replicates that have it, and its Monte Carlo standard error."""
    values = values[~np.isnan(values)]
    if not len(values):
        return np.nan, np.nan
    if measure == "rmse":
        square, error = average("", values**2)
        return np.sqrt(square), error / (2 * np.sqrt(square)) if square else error
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return float(values.mean()), float(error)
