"""What every family shares: reading the response, weights and censoring."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats, Ints
from bgam.errors import BgamError, listing
from bgam.families.censoring import log_censored, visible_spread
from bgam.families.links import Link, Rule
from bgam.families.response import INTERVAL, RawResponse, Response, Rows
from bgam.frequencies import Frequencies
from bgam.priors import Parameter, Report
from bgam.symbolic import Value

#: The family's other parameters by key, on their natural scale: numbers, arrays or symbols.
type Extras = Mapping[str, Any]
#: A PyMC distribution class and its keyword arguments.
type PymcArguments = tuple[Any, dict[str, Any]]


class Remedies(NamedTuple):
    """What the checks advise for each way in which a family can fail the data."""

    overdispersion: str = "a formula for theta"
    excess_zeros: str = "modelling whether it is zero separately"
    outliers: str | None = None
    #: For a positive response whose spread grows with its mean.
    growing_spread: str | None = None


@dataclass(frozen=True)
class Family(ABC):
    """A distribution for the response, given the linear predictor `eta` and the extras `p`.

    A subclass describes one exactly observed row in its ``row_`` methods. This class adds
    censoring and case weights. All arguments broadcast, as draws by rows for example.
    """

    link: Link

    name: ClassVar[str]
    #: The links it takes; the first is the default.
    links: ClassVar[tuple[str, ...]]
    #: The ends of the mean's range, if some of those links can pass them.
    mean_range: ClassVar[tuple[float, float] | None] = None
    #: The extras that may have a formula.
    predictable: ClassVar[tuple[str, ...]] = ()
    #: The key of the extra that sets an exponential family's scale.
    dispersion: ClassVar[str | None] = None
    discrete: ClassVar[bool] = False
    #: False if the response is only a stand-in, as for a predictor in the user's own model.
    has_response: ClassVar[bool] = True
    #: Whether an observation is one of a few outcomes, so that only the link gives eta a scale.
    categorical: ClassVar[bool] = False
    #: Whether the categories' probabilities are the softmax of ``-eta`` and the `contrasts`.
    softmax: ClassVar[bool] = False
    #: False if the response's values only label categories, so that a difference means nothing.
    has_numeric_mean: ClassVar[bool] = True
    #: Whether rows can be serially correlated, by their errors or by a latent process in eta.
    takes_correlation: ClassVar[bool] = True
    #: Whether it defines `row_log_tail`.
    censorable: ClassVar[bool] = False
    #: Whether it describes positive times, so that it takes ``Surv()`` and has survival curves.
    lifetime: ClassVar[bool] = False
    #: Whether the predictor changes as time runs, so that a row's density integrates over it.
    running: ClassVar[bool] = False
    #: True if a weight divides the row's variance, in the ``row_`` methods themselves.
    #: False if it is a case weight, which multiplies the row's log density.
    precision_weights: ClassVar[bool] = False
    #: Whether `normal_part` of the response is normal, so that its errors can be correlated.
    normal_errors: ClassVar[bool] = False
    #: Whether `normal_part` is not the response itself, so that eta and sigma are not on its scale.
    transformed: ClassVar[bool] = False
    #: Whether the response is a share of successes among trials.
    has_trials: ClassVar[bool] = False
    #: Whether those trials are independent, so that a row is as good as one row for each.
    independent_trials: ClassVar[bool] = True
    #: Whether a continuous response has a probability, and not a density, at zero.
    mass_at_zero: ClassVar[bool] = False
    #: The one extra that a zero bears on, if the other predictors describe only the other values.
    hurdle: ClassVar[str | None] = None
    #: Whether a count above zero is at least 1 at any exposure, so that the mean has no rate.
    truncated: ClassVar[bool] = False
    #: The extras whose random effects make the population's mean infinite.
    explosive: ClassVar[tuple[str, ...]] = ()
    #: The size of a large effect in the formula of an extra, where that is not 1.
    effect_sizes: ClassVar[Mapping[str, float]] = {}
    #: The extras at whose upper limit, finite or not, the family is still a distribution.
    limiting: ClassVar[tuple[str, ...]] = ()
    #: The names of the extras that are distances on the link scale, and grow with the effects.
    distances: ClassVar[tuple[str, ...]] = ()
    #: The exponential family whose variance function estimating equations may use for it.
    quasi: ClassVar[str | None] = None
    remedies: ClassVar[Remedies] = Remedies()

    # Reading the response

    def prepare(self, raw: RawResponse) -> tuple[Self, Response]:
        """Check the response, and return it with the family as fitted to it."""
        if raw.failures is not None:
            raise BgamError(
                f"Response {raw.label!r} holds successes and failures, which family "
                f"{self.name!r} cannot take. Use family='binomial'."
            )
        if raw.levels is not None and raw.levels != ("False", "True"):
            raise BgamError(
                f"Response {raw.label!r} holds labels ({listing(raw.levels, 5)}), and family "
                f"{self.name!r} needs numbers. Convert it with pandas.to_numeric, or use "
                "family='binomial' for two labels, family='ordinal' for ordered ones or "
                "family='multinomial' for others."
            )
        response = self._response(raw, raw.values)
        self.check_support(raw)
        if not self.discrete and np.ptp(response.y) == 0:
            raise BgamError(
                f"Response {raw.label!r} is {raw.values[0]:g} in every row, so family "
                f"{self.name!r} has no spread to estimate. Check the column."
            )
        return self, response

    def _response(
        self, raw: RawResponse, y: Floats, levels: tuple[str, ...] | None = None
    ) -> Response:
        """Attach checked weights and censoring to the values `y`."""
        ones = np.ones(len(y))
        weights = ones if raw.weights is None else raw.weights
        raw.refuse(
            weights <= 0,
            "weights must be positive",
            "Drop the rows that should not count.",
            weights,
        )
        status = raw.status if raw.status is not None and raw.status.any() else None
        between = None if status is None else status == INTERVAL
        if status is not None and status.all() and not np.any(between):
            raise BgamError(
                f"Response {raw.label!r} is censored in every row. The status of an exactly "
                "observed row must be 'none'; with no such row, use family='binomial'."
            )
        upper = None
        if status is not None and between is not None and raw.upper is not None:
            if self.lifetime:
                # An interval from zero has no lower limit, and its logarithm none to take.
                open_ended = between & (y == 0)
                y, status = np.where(open_ended, raw.upper, y), np.where(open_ended, -1.0, status)
                between &= ~open_ended
            upper = np.where(between, raw.upper, y) if between.any() else None
        return Response(
            raw.label, y, weights, ones, status, levels, True, upper, raw.entry, raw.timed
        )

    def check_support(self, raw: RawResponse) -> None:  # noqa: B027 (any number, by default)
        """Refuse numbers that the family cannot produce."""

    def start(self, response: Response) -> Floats:
        """Return starting values of the linear predictor."""
        return self.link.link(response.y)

    @property
    def walls(self) -> list[tuple[float, float]]:
        """The finite limits of the linear predictor, each with the sign of its possible side."""
        if self.mean_range is None:
            return []
        with np.errstate(divide="ignore"):
            low, high = sorted(self.link.link(np.array(self.mean_range)).tolist())
        return [(end, side) for end, side in ((low, 1.0), (high, -1.0)) if abs(end) < 1e15]

    def frequencies(self, response: Response) -> Frequencies:
        """Return how many observations each row stands for when priors and terms are learned."""
        if not response.counted:
            return Frequencies()
        return Frequencies.of(self.case_weights(response.rows) * response.trials)

    def single_starts(self, response: Response) -> tuple[Floats, Frequencies]:
        """Return the starting values that the observations would have in rows of their own."""
        return self.start(response), self.frequencies(response)

    def prior_scale(self, response: Response) -> float:
        """Return the size of a large effect on the link scale."""
        if self.link.unitless:
            return 1.0
        start, frequencies = self.single_starts(response)
        spread = frequencies.sd(start) if np.ptp(start) > 0 else float(abs(start[0]))
        return spread / visible_spread(response, self.frequencies(response))

    def describe(self, response: Response) -> str:
        """Return one line on the family, its link and how the response was read."""
        text = f"{self.name}, {self.link.name} link"
        if response.timed:
            events = int(response.events.sum())
            text += f"; {events} event{'s' * (events != 1)}, {len(response.y) - events} censored"
        elif response.status is not None:
            for side, code in (("left", -1), ("right", 1), ("interval", INTERVAL)):
                if count := np.count_nonzero(response.status == code):
                    text += f"; {count} {side}-censored"
        return text

    def normal_response(self, response: Response) -> Floats | None:
        """Return the vector that is exactly Normal(eta, sigma^2 / weights), if there is one."""
        return None

    def normal_part(self, y: Any) -> Any:
        """Return the function of the response that has `normal_errors`."""
        return y

    def from_normal(self, normal: Floats) -> Floats:
        """Invert `normal_part`."""
        return normal

    def normal_tensor(self, y: Any) -> tuple[Any, Any]:
        """Return `normal_part` of a PyTensor tensor, and the slope of `from_normal` there."""
        return y, 1.0

    @property
    def is_rate(self) -> bool:
        """Whether an offset is the log of an exposure, which a row's count is in proportion to."""
        return False

    @property
    def shifts(self) -> bool:
        """Whether eta only shifts the link of the response, and so that of each of its centiles."""
        return False

    @property
    def is_share(self) -> bool:
        """Whether the mean lies between 0 and 1, as its default link says."""
        return self.links[0] == "logit" and not self.scores

    def is_binary(self, response: Response) -> bool:
        """Tell whether every row is one trial."""
        return self.has_trials and bool(response.trials.max() == 1)

    # Categories

    @property
    def scores(self) -> tuple[float, ...]:
        """The response's value in each category. Empty unless eta is latent behind categories."""
        return ()

    @property
    def contrasts(self) -> tuple[str, ...]:
        """If categories have no order, those but the first. Each is an extra with a formula."""
        return ()

    def ranks(self, y: Floats) -> Ints:
        """Number the categories of some responses from 0."""
        return np.searchsorted(self.scores, y)

    def probabilities(self, eta: Value, p: Extras) -> list[Value]:
        """Return the probability of each category in turn, in symbolic operations."""
        return [sym.exp(self.row_log_density(Rows(score), eta, p)) for score in self.scores]

    # Several predictors

    @property
    def location_predictors(self) -> tuple[str, ...]:
        """The predictors that act on the mean, and through the `link`."""
        return ("mu",)

    def combinations(self, response: Response) -> Floats | None:
        """Return, as rows, any fewer combinations of the predictors that fix the density."""
        return None

    def has_exact_information(self, predictor: str) -> bool:
        """Tell whether the observed information about an extra's predictor is the expected one."""
        return predictor == self.hurdle

    def summary_predictor(self, etas: Mapping[str, Floats]) -> Floats:
        """Return the one value for each row against which residuals are plotted."""
        return etas["mu"]

    def describe_predictor(self, predictor: str, label: str) -> str | None:
        """Name a predictor of the response `label` for an axis, if the usual name would not do."""
        return None

    # The extra parameters

    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        """Return the extras, with their default priors and starting values."""
        return ()

    def null_extras(self, response: Response) -> dict[str, float]:
        """Return the best constants for the extras that the null deviance must not leave fitted."""
        return {}

    def is_noiseless(self, extra: Parameter, value: float) -> bool:
        """Tell whether an extra has gone so far from its start that the response has no noise."""
        if extra.name not in {"sigma", "shape", "phi"} - set(self.limiting):
            return False
        return value / extra.start < 1e-5 if extra.name == "sigma" else value / extra.start > 1e8

    def report(self, values: Extras) -> Report:
        """Return the extras as users see them. `values` holds those without a formula."""
        return {key: (None, np.asarray(values[key])) for key in self.predictable if key in values}

    def to_scale(self, value: Any) -> Any:
        """Convert the `dispersion` parameter to the exponential family's scale."""
        return value

    def from_scale(self, phi: Any) -> Any:
        """Convert the exponential family's scale to the `dispersion` parameter."""
        return phi

    def scale(self, p: Extras) -> Any:
        """Return the exponential family's scale in the units of the deviance; 1 if it has none."""
        return 1.0 if self.dispersion is None else self.to_scale(p[self.dispersion])

    # Symbolic or numeric

    def log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        """Return each row's normalised log density, with its weight and censoring."""
        with np.errstate(all="ignore"):
            value = self.row_log_density(rows, eta, p)
            if rows.status is not None:
                exact = sym.equal(rows.status, 0.0)
                # Tails are slow to compute, but a NaN passes through them at once.
                censored = sym.where(exact, np.nan, eta)
                tail = log_censored(self.row_log_tail, rows, censored, p, self.discrete)
                value = sym.where(exact, value, tail)
            return self.case_weights(rows) * value

    def log_survival(self, time: Value, eta: Value, p: Extras) -> Value:
        """Return the log probability that a `lifetime` goes on beyond a positive time."""
        return self.row_log_tail(Rows(time, status=1.0), eta, p)

    def information(self, rows: Rows, eta: Value, p: Extras) -> Value | None:
        """Return each row's expected information about eta, or None to use the observed one."""
        value = self.row_information(rows, eta, p) if rows.status is None else None
        return None if value is None else rows.weights * value

    def mean(self, eta: Value, p: Extras) -> Value:
        """Return the expected response of a row of weight 1."""
        return self.link.inverse(eta)

    def expected(self, rows: Rows, eta: Value, p: Extras) -> Value:
        """Return the expected response of some rows, which may depend on their weights."""
        return self.mean(eta, p)

    def averaging(self, predictor: str) -> Rule | None:
        """Say how `mean` averages over a predictor, unless it is linear in its inverse link."""
        return None

    def measured(self, response: Response) -> Floats:
        """Return what a response residual is taken from."""
        return response.y

    def counterpart(self, rows: Rows, eta: Value, p: Extras) -> Value:
        """Return the expectation of `measured`."""
        return self.expected(rows, eta, p)

    def case_weights(self, rows: Rows) -> Any:
        """Return how many times each row counts."""
        return 1.0 if self.precision_weights else rows.weights

    # Numeric only

    def variance(self, rows: Rows, eta: Floats, p: Extras) -> Floats:
        """Return the variance of what `draw` gives. Case weights do not enter it."""
        return self.row_variance(rows, eta, p) + np.zeros(_shape(rows, eta, p))

    def cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        """Return the probabilities of a response below the observed one, and up to it.

        The interval of a censored row reaches 0 or 1, or its upper limit.
        """
        below, at = self.row_cdf(rows, eta, p)
        if rows.status is None:
            return below, at
        if rows.upper is not None:
            at = self.row_cdf(rows._replace(y=rows.upper), eta, p)[1]
        return np.where(rows.status < 0, 0.0, below), np.where(rows.status == 1, 1.0, at)

    def draw(self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras) -> Floats:
        """Draw uncensored responses on the scale of `y`; NaN where the mean is impossible."""
        shape = _shape(rows, eta, p)
        with np.errstate(all="ignore"):
            valid = self.row_variance(rows, eta, p) + 0 * self.mean(eta, p) >= 0
            if np.all(valid):
                return np.asarray(self.row_draw(rng, rows, eta, p, shape), dtype=float)
            valid = np.broadcast_to(valid, shape)

            def kept(values: Any) -> Floats:
                return np.broadcast_to(values, shape)[valid]

            out = np.full(shape, np.nan)
            out[valid] = self.row_draw(
                rng,
                Rows(None, kept(rows.weights), kept(rows.trials)),
                kept(eta),
                {key: kept(value) for key, value in p.items()},
                (int(valid.sum()),),
            )
        return out

    def deviance(self, rows: Rows, eta: Floats, p: Extras) -> Floats:
        """Return each row's weighted deviance.

        As in R it is not divided by the `scale`, unless that is no common factor: when the
        response is censored, or the scale has a value for each row.
        """
        value = rows.weights * np.maximum(self.row_deviance(rows, eta, p), 0.0)
        scale = self.scale(p)
        if rows.status is not None:
            return np.where(rows.status == 0, value / scale, -2 * self.log_density(rows, eta, p))
        return value / scale if np.atleast_1d(scale).shape[-1] > 1 else value

    # PyMC

    def observe(self, name: str, response: Response, eta: Any, p: Extras, dims: Any) -> Any:
        """Add the observed variable to the PyMC model in context."""
        from bgam.families.observed import observe

        weights = self.case_weights(response.rows)
        rows = Rows(self.observed(response), weights, status=response.status, upper=response.upper)
        return observe(name, *self.distribution(response, eta, p), rows, dims)

    def observed(self, response: Response) -> np.ndarray:
        """Return the response as `distribution` codes it."""
        return response.y.astype(np.int64) if self.discrete else response.y

    # What a family supplies

    @abstractmethod
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        """Return the log density of an exact row, in symbolic operations."""

    def row_log_tail(self, rows: Rows, eta: Value, p: Extras) -> Value:
        """Return log P(Y <= y) where the status is -1 and log P(Y >= y) where it is 1."""
        raise NotImplementedError

    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value | None:
        """Return the expected information about eta at weight 1, in symbolic operations."""
        return None

    @abstractmethod
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        """Return the unit deviance at weight 1."""

    @abstractmethod
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        """Return the variance: NaN or negative if the mean is impossible."""

    @abstractmethod
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        """Return P(Y < y) and P(Y <= y)."""

    def row_at_most(self, rows: Rows, eta: Floats, p: Extras) -> Floats:
        """Return P(Y <= y) alone."""
        return self.row_cdf(rows, eta, p)[1]

    def row_centile(self, eta: Floats, p: Extras, z: float) -> Floats | None:
        """Return the centile that has the normal score `z`, if it has a closed form."""
        return None

    @abstractmethod
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        """Draw an array of responses of shape `size`."""

    @abstractmethod
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        """Return PyMC's distribution and its arguments, for tensors `eta` and `p`."""


def _shape(rows: Rows, eta: Floats, p: Extras) -> tuple[int, ...]:
    return np.broadcast_shapes(*map(np.shape, (eta, rows.weights, rows.trials, *p.values())))
