"""Coordinates in which the coefficients' prior is as simple as it can be.

Users' coefficients are ``beta = centre + T delta``. The prior of ``delta`` has mean zero and
the precision ``sum(weight * component.matrix)`` on the penalised coordinates. The unpenalised
ones are independent standard normals, but for those on which the user put another prior.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from bgam import limits
from bgam.arrays import Bools, Floats, Ints
from bgam.design.outlying import row_weights
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.term_priors import TermPrior, prior_of
from bgam.design.terms.field import Field
from bgam.design.terms.term import Term
from bgam.errors import BgamError, listing
from bgam.frequencies import Frequencies
from bgam.priors import Prior
from bgam.specification import Specification

# A normal likelihood takes its squares about the centre, and rounding hides noise that is far
# smaller. So where the unpenalised columns leave less than this share of the prior scale, their
# fit is the centre. That is a tenth of a prior SD away. What is left below EXACT is only rounding.
NEARLY_EXACT = 1e-4
EXACT = 1e-12


@dataclass(frozen=True, eq=False)
class TermBlock:
    """One term's penalties in the new coordinates.

    Attributes
    ----------
    rotation
        Maps one level's new coordinates to its coefficients. The penalised ones come first.
    matrices
        The prior's components on the penalised coordinates, ``(count, rank, rank)``.
    diagonal
        Whether all of `matrices` are diagonal, as they are for all but ``sz``, adaptive
        surfaces and correlated effects.
    index
        Where the term's penalised coordinates are among all coefficients, levels by rank.
    field
        A map's effects, if they stay unrotated. Its regions are then the levels, and `matrices`
        holds only the mean of its precision's diagonal.
    """

    term: Term
    prior: TermPrior
    rotation: Floats
    matrices: Floats
    diagonal: bool
    index: Ints
    field: Field | None = None

    @property
    def levelled(self) -> bool:
        """Whether `rotation` takes its coordinates to its coefficients, level by level."""
        return self.term.grouping is not None or self.field is not None

    @property
    def rank(self) -> int:
        """The number of penalised coordinates of one level."""
        return self.index.shape[1]


class OtherPrior(NamedTuple):
    """A prior that is not normal, for each row of the positions `places`.

    `log_ratio` is its log density at one row's coordinates, less the stand-in's. If it is a t,
    `df` is its degrees of freedom.
    """

    places: Ints
    log_ratio: Callable[[list[Any]], Any]
    df: Any = None


class Coordinates:
    """The change of variables for a model, and the prior of the new coordinates.

    Parameters
    ----------
    sparse
        Whether a map's `field` stays unrotated, as it must if it is very large.

    Attributes
    ----------
    blocks
        One for each penalised term.
    ungrouped, transform
        The positions of the coefficients outside random effects, and ``T`` for them. For a
        random effect, ``T`` is its block's rotation, level by level.
    centre
        The prior mean of all coefficients.
    unpenalised
        The positions of the coordinates that no penalty touches.
    standard
        Those among them that have the joint default prior, by predictor.
    other_priors
        Those whose prior is not normal. Any prior of the user's is that of
        ``centre + scale * delta[j]``, with its own `moments`: a coefficient, or the size of one
        of a smooth's unpenalised functions.
    tied, ties
        The `standard` coordinates of each category against the first, and the root of their
        covariance across the categories. It gives the log odds of every pair the same prior.
    log_volume
        The log determinant of ``T`` on the unpenalised coordinates.
    """

    def __init__(self, spec: Specification, sparse: bool = False) -> None:
        design = spec.design
        self.spec = spec
        positions = np.arange(design.size)
        self.blocks: list[TermBlock] = []
        grouped, penalised = np.zeros((2, design.size), bool)
        for term, where in zip(design.terms, design.slices, strict=True):
            grouped[where] = term.grouping is not None
            if (field := term.field) and (sparse or field.size > limits.BASIS_SIZE):
                index = positions[where][: field.size, None]
                simple = np.eye(1), np.full((1, 1, 1), field.precision.diagonal().mean()), False
                self.blocks.append(TermBlock(term, prior_of(term), *simple, index, field))
                grouped[index] = penalised[index] = True
            elif term.penalties:
                prior = prior_of(term)
                rotation, matrices, diagonal = prior.simplified
                index = positions[where].reshape(-1, term.width)[:, : matrices.shape[1]]
                self.blocks.append(TermBlock(term, prior, rotation, matrices, diagonal, index))
                penalised[index] = True
        self.ungrouped: Ints = positions[~grouped]
        self.unpenalised: Ints = positions[~penalised]
        self.other_priors: dict[int, Prior] = {
            j: prior for j, prior in spec.coefficient_priors.items() if prior.name != "Normal"
        }
        self.transform = np.eye(len(self.ungrouped))
        for block in self.blocks:
            if not block.levelled:
                first = np.searchsorted(self.ungrouped, block.index[0, 0])
                where = slice(first, first + block.term.width)
                self.transform[where, where] = block.rotation
        self.standard: dict[str, Ints] = dict.fromkeys(design.predictors, positions[:0])
        self.centre = np.zeros(design.size)
        self.log_volume = 0.0
        for predictor in design.predictors:
            self._standardise(predictor)
        names = spec.family.contrasts
        alike = len(names) > 1 and len(design.formulas) == 1 and not spec.coefficient_priors
        self.tied = np.array([self.standard[name] for name in names] if alike else [positions[:0]])
        self.ties = np.linalg.cholesky((np.eye(len(self.tied)) + 1) / 2)

    def _standardise(self, predictor: str) -> None:
        """Make a predictor's unpenalised columns orthogonal, and centre their prior.

        Standardising each column alone would shrink nearly collinear ones, such as a calendar
        year and its square, and would make the prior depend on the reference levels.
        """
        spec = self.spec.observed
        design = spec.design
        blocks = {block.term: block for block in self.blocks}
        columns, owners = [], []
        places: list[int] = []
        frequencies = spec.family.frequencies(spec.response)
        for term, where, values in zip(design.terms, design.slices, design.training, strict=True):
            block = blocks.get(term)
            rank = term.field.size if term.field else block.rank if block else 0
            if term.predictor == predictor and rank < term.width:
                free = term.dense(where, values)[1]
                columns.append(
                    free @ block.rotation[:, rank:] if block and not term.field else free
                )
                places += range(where.start + rank, where.stop)
                if isinstance(term, SmoothTerm) and places[-1] in spec.coefficient_priors:
                    change = _unit_functions(columns[-1], term.covers(design.table), frequencies)
                    own = np.searchsorted(self.ungrouped, places[-len(change) :])
                    self.transform[:, own] = self.transform[:, own] @ change
                    columns[-1] = columns[-1] @ change
                owners += [term.label] * (term.width - rank)
        if not places:
            return
        custom = np.isin(places, list(spec.coefficient_priors))
        order = np.argsort(custom, kind="stable")
        index, plain = np.array(places)[order], int((~custom).sum())
        self.standard[predictor], n = index[:plain], len(columns[0])
        stacked = np.empty((n, len(index) + 1), order="F")
        for place, column in zip(np.argsort(order), (c for v in columns for c in v.T), strict=True):
            stacked[:, place] = column
        stacked[:, -1] = 1.0
        if spec.resistant and spec.normal_response is None:
            # Where the mean levels off, far rows say nothing of a slope, and must not narrow it.
            stacked *= row_weights(design, predictor, frequencies)[:, None]
        stacked, total = frequencies.weighted(stacked), frequencies.total(n)
        sizes = np.sqrt(np.einsum("ij,ij->j", stacked, stacked) / total)[:plain]
        qr, reflectors = linalg.lapack.dgeqrf(stacked, overwrite_a=True)[:2]
        r = np.triu(qr[:plain]) / np.sqrt(total)
        # A column that these rows leave empty or redundant keeps its prior. That happens in
        # refits without some rows; the design has refused it for the whole data.
        if len(r) < plain:
            raise BgamError(
                f"The model has {plain} unpenalised coefficients for {n} rows, in "
                f"{listing(dict.fromkeys(owners))}. Remove terms or add data."
            )
        lost = np.flatnonzero(np.abs(r.diagonal()) <= 1e-13 * sizes)
        r[lost, lost] = np.where(sizes[lost] > 0, sizes[lost], 1.0)
        r *= np.sign(r.diagonal())[:, None]
        inverse = linalg.lapack.dtrtri(r[:, :plain])[0] if plain else np.empty((0, 0))
        moments = np.reshape([spec.coefficient_priors[j].moments for j in index[plain:]], (-1, 2))
        given, spread = moments.T
        overlap = inverse @ r[:, plain:-1]
        mixing = np.zeros((len(index), len(index)))
        mixing[:plain, :plain] = inverse * spec.unpenalised_sd(predictor)
        if predictor in spec.family.contrasts and plain:
            # A smooth's line may have either sign, and `ties` needs the same in each category.
            probe = np.cos(np.arange(n) ** 2.0) @ np.hstack(columns)[:, order[:plain]]
            mixing[:plain, :plain] *= np.copysign(1.0, probe @ inverse)
        mixing[:plain, plain:] = -overlap * spread
        mixing[plain:, plain:] = np.diag(spread)
        level = inverse @ r[:, -1] * _level(spec, predictor)
        if plain and spec.normal_response is not None:
            y = frequencies.weighted(spec.normal_response - design.offset(design.table))[:, None]
            turned = linalg.lapack.dormqr("L", "T", qr[:, :plain], reflectors[:plain], y, 1)[0]
            turned = turned[:, 0] / np.sqrt(total)
            if EXACT < np.linalg.norm(turned[plain:]) / spec.prior_scale < NEARLY_EXACT:
                level = inverse @ (turned[:plain] * np.sign(qr.diagonal()[:plain]))
        # Beside an intercept the others are rounding, and would cost a pass over their columns.
        level[np.abs(level) * sizes < 1e-14 * np.max(np.abs(level) * sizes, initial=0.0)] = 0.0
        mean = np.concatenate([level - overlap @ given, given])
        local = np.searchsorted(self.ungrouped, index)
        self.centre[self.ungrouped] += self.transform[:, local] @ mean
        self.transform[:, local] = self.transform[:, local] @ mixing
        self.log_volume += np.log(np.abs(mixing.diagonal())).sum()

    def weights(self, hyper: Mapping[str, Any]) -> list[Any]:
        """Return the weight of each component, block after block."""
        return [weight for block in self.blocks for weight in block.prior.weights(hyper)]

    def others(self, hyper: Mapping[str, Any]) -> list[OtherPrior]:
        """Return the priors for which the normal one only stands in."""
        alike: list[tuple[Prior, list[int]]] = []
        for j, prior in self.other_priors.items():
            if not alike or prior != alike[-1][0]:
                alike.append((prior, []))
            alike[-1][1].append(j)
        found = [OtherPrior(np.array(own)[:, None], partial(_log_ratio, p)) for p, own in alike]
        found += [OtherPrior(self.tied.T, _tied_ratio)] if self.tied.size else []
        return found + [
            OtherPrior(b.index, partial(b.prior.log_ratio, hyper), b.prior.df(hyper))
            for b in self.blocks
            if not (b.prior.gaussian or b.prior.bends)
        ]

    def change(self, delta: Floats) -> Floats:
        """Return ``T delta``, the change of the coefficients, along the last axis."""
        beta = np.empty_like(delta)
        beta[..., self.ungrouped] = delta[..., self.ungrouped] @ self.transform.T
        for block in self.blocks:
            if block.levelled:
                where = slice(block.index[0, 0], block.index[-1, -1] + 1)
                levels = delta[..., where].reshape(-1, block.rank)
                beta[..., where] = (levels @ block.rotation.T).reshape(beta[..., where].shape)
        return beta

    def to_beta(self, delta: Floats) -> Floats:
        """Return the users' coefficients for coordinates along the last axis."""
        return self.change(delta) + self.centre

    def to_delta(self, beta: Floats) -> Floats:
        """Invert `to_beta`."""
        change = beta - self.centre
        delta = np.empty_like(change)
        # The rows of T carry the columns' units, which may differ by many orders.
        unit = np.abs(self.transform).max(axis=1, initial=0.0)
        inverse = np.linalg.inv(self.transform / unit[:, None]) / unit
        delta[..., self.ungrouped] = change[..., self.ungrouped] @ inverse.T
        for block in self.blocks:
            if block.levelled:
                delta[..., block.index] = change[..., block.index] @ np.linalg.inv(block.rotation).T
        return delta

    def distance(self, predictor: str, delta: Floats) -> float:
        """Return how many prior SDs a predictor's standardised coefficients are from the centre."""
        if not (self.tied.size and predictor in self.spec.family.contrasts):
            return float(np.linalg.norm(delta[self.standard[predictor]]))
        # Categories share one prior, which must reach the two that are furthest apart.
        points = np.vstack([0 * self.tied[0], delta[self.tied]])
        return float(np.linalg.norm(points - points[:, None], axis=-1).max())

    def untied(self, delta: Floats) -> Floats:
        """Return coordinates with the `tied` ones made independent."""
        delta = delta.copy()
        delta[..., self.tied] = np.linalg.inv(self.ties) @ delta[..., self.tied]
        return delta

    def log_prior(self, beta: Floats) -> Floats:
        """Return the log prior of each unpenalised coordinate, along the last axis."""
        delta = self.untied(self.to_delta(beta))
        density = -0.5 * (delta[..., self.unpenalised] ** 2 + np.log(2 * np.pi))
        for j, prior in self.spec.coefficient_priors.items():
            centre, spread = prior.moments
            own = prior.log_density(centre + spread * delta[..., j])
            density[..., np.searchsorted(self.unpenalised, j)] = own
        return density

    def draw(self, rng: np.random.Generator, hyper: Mapping[str, Floats], size: int) -> Floats:
        """Draw coefficients from their prior, given `size` draws of the hyperparameters."""
        delta = rng.standard_normal((size, self.spec.design.size))
        delta[:, self.tied] = self.ties @ delta[:, self.tied]
        for j, prior in self.other_priors.items():
            centre, scale = prior.moments
            delta[:, j] = (prior.draw(rng, size) - centre) / scale
        for block in self.blocks:
            own = block.prior.draw(rng, hyper, delta[:, block.index])
            scale = self.spec.scale_of(block.term.predictor)
            delta[:, block.index] = block.prior.bend(own, scale, np)
        return self.to_beta(delta)


def _level(spec: Specification, predictor: str) -> float:
    """Return the value about which a linear predictor, less its offset, is centred."""
    offsets = spec.design.offset(spec.design.table, predictor)
    offset = spec.family.frequencies(spec.response).mean(offsets)
    if predictor == "mu":
        starts, frequencies = spec.family.single_starts(spec.response)
        return float(frequencies.mean(starts) - offset)
    parameter = next(p for p in spec.modelled if p.key == predictor)
    return float(parameter.unconstrain(parameter.start) - offset)


def _log_ratio(prior: Prior, coordinates: list[Any]) -> Any:
    (centre, spread), (delta,) = prior.moments, coordinates
    return prior.log_density(centre + spread * delta) + delta * delta / 2


def _tied_ratio(own: list[Any]) -> Any:
    # The inverse of their covariance is 2 (I - J / categories).
    return sum(own) * sum(own) / (len(own) + 1) - sum(x * x for x in own) / 2


def _unit_functions(values: Floats, rows: Bools, frequencies: Frequencies) -> Floats:
    """Return the mixing that makes some columns orthonormal over the `rows` that they cover."""
    gram = frequencies.products(values) / (frequencies.mean(rows) or 1.0)
    sizes, directions = np.linalg.eigh(gram)
    # A refit without some rows may leave a function empty.
    return directions / np.sqrt(np.where(sizes > 1e-14 * sizes[-1], sizes, sizes[-1] or 1.0))
