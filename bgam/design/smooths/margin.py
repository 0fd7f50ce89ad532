"""Choosing a basis, checking the arguments meant for it, and learning it from the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bgam.arrays import Floats
from bgam.bases import Basis, Context, registered
from bgam.bases.basis import find
from bgam.bases.context import distinct_rows
from bgam.bases.graded import Graded, is_skewed
from bgam.design.data.covariate import Factor, Numeric
from bgam.design.smooths.block import Block, Roughness, null_space
from bgam.design.smooths.schemes import SCHEMES, scheme_of
from bgam.design.smooths.smooth_term import SmoothRequest
from bgam.design.terms.field import Field
from bgam.errors import listing, unknown, warn
from bgam.formula.arguments import as_tuple
from bgam.frequencies import Frequencies

# The arguments that every smooth takes, whatever its basis.
COMMON = ("k", "bs", "by", "fx", "id", "tau", "pc")


class Choice(NamedTuple):
    """What the data ask of a basis that is left to them, as `Context` takes it."""

    growth: float = 1.0
    stiffness: Floats | None = None


@dataclass(frozen=True, eq=False)
class Learner:
    """Learns the bases of one smooth.

    Attributes
    ----------
    x
        The values of the request's covariates, over all the smooths that share its ``id``.
    frequencies
        How many observations each row of `x` stands for.
    knots
        The model's knots, by covariate.
    choices
        By margin, what the data have asked for; None if all defaults are mgcv's.
    contexts, gradable, graded
        Filled in by margin: what it was learned from, and whether it could be and was made a
        `Graded` basis unasked.
    regions
        Filled in with the levels of each basis over a factor that go beyond the data's.
    maps
        Filled in with the effects of a large map.
    """

    request: SmoothRequest
    x: Floats
    frequencies: Frequencies
    knots: Mapping[str, Any]
    notes: list[str]
    choices: Mapping[int, Choice] | None
    contexts: dict[int, Context] = field(default_factory=dict)
    gradable: set[int] = field(default_factory=set)
    graded: set[int] = field(default_factory=set)
    regions: dict[int, tuple[str, ...]] = field(default_factory=dict)
    maps: dict[int, Field] = field(default_factory=dict)

    def follows(self, choices: Mapping[int, Choice] | None) -> bool:
        """Tell whether these are the very choices that it was given."""
        if choices is None or self.choices is None:
            return choices is self.choices
        own = self.choices
        return own.keys() == choices.keys() and all(own[m] is choices[m] for m in own)

    def basis_class(self, name: Any) -> type[Basis]:
        """Look up a value of ``bs=``."""
        if (basis := find(name)) is None:
            plain = self.request.function == "s" and not scheme_of(name).by_level
            valid = [*sorted(registered()), *(SCHEMES if plain else ())]
            raise self.request.refuse(str(unknown("basis", name, valid)))
        return basis

    def default(self, usual: str, margin: int = 0) -> type[Basis]:
        """Choose a margin's basis where the user named none: the `usual` one, or a graded one."""
        context = self.contexts[margin]
        free = context.k is None and not context.options and context.knots == (None,)
        if free and self.choices is not None and not any(as_tuple(self.request.options.get("fx"))):
            self.gradable.add(margin)
            if context.stiffness is not None or is_skewed(context.x[:, 0]):
                self.graded.add(margin)
                return Graded
        return self.basis_class(usual)

    def context(
        self,
        positions: Sequence[int],
        options: Mapping[str, Any],
        default_k: int | None = None,
        margin: int = 0,
    ) -> Context:
        """Gather what a basis of some of the covariates is learned from."""
        covariates = [self.request.covariates[position] for position in positions]
        x, counts = distinct_rows(
            self.x[:, positions] if len(positions) < self.x.shape[1] else self.x,
            self.frequencies.counts,
        )
        choice = (self.choices or {}).get(margin, Choice())
        self.contexts[margin] = Context(
            text=self.request.text,
            names=tuple(each.label for each in covariates),
            x=x,
            counts=counts,
            k=options.get("k"),
            default_k=default_k,
            growth=choice.growth,
            stiffness=choice.stiffness,
            options={name: value for name, value in options.items() if name not in COMMON},
            knots=tuple(self._knots_of(position) for position in positions),
            levels=covariates[0].levels if isinstance(covariates[0], Factor) else (),
            notes=self.notes,
        )
        return self.contexts[margin]

    def learn(self, cls: type[Basis], positions: Sequence[int], context: Context) -> Block:
        """Check the arguments against what the basis takes, and learn it."""
        self._check_covariates(cls, [self.request.covariates[position] for position in positions])
        for name, value in context.options.items():
            if name == "m" and cls.second_order and (value == 2 or self.request.grouping):
                # m=2 is a habit from mgcv. m=1 is customary in random curves, and mgcv ignores it.
                if value != 2:
                    warn(
                        f"{context.text}: m={value} has no effect, as {cls.name!r} always "
                        'penalises the second derivative. Use "tp" to set m.'
                    )
            elif name not in cls.options:
                error = unknown("argument", name, [*COMMON, *cls.options])
                raise context.refuse(f"bs={cls.name!r} takes no {name}=. {error}")
        # The model's knots may be meant for another smooth of the same covariate.
        if "knots" in self.request.options and "knots" not in cls.options:
            raise context.refuse(f"bs={cls.name!r} takes no knots. Leave them out.")
        basis = cls.learn(context)
        if len(positions) == 1 and not cls.keeps_coordinates:
            _check_spread(context)
        if levels := basis.all_levels():
            self.regions[positions[0]] = levels
        if not cls.is_built_in():
            _check_basis(basis, context)
        pairs = [(np.asarray(matrix, dtype=float), int(rank)) for matrix, rank in basis.penalties()]
        penalties = tuple(
            Roughness(matrix, rank, str(number) if len(pairs) > 1 else "")
            for number, (matrix, rank) in enumerate(pairs, start=1)
        )
        total = np.sum([matrix / np.abs(matrix).max() for matrix, _ in pairs], axis=0)
        null = null_space(total, basis.size - basis.null_dimension)
        return Block(basis, np.eye(basis.size), penalties, null)

    def single(self, name: Any, positions: Sequence[int], options: Mapping[str, Any]) -> Block:
        """Learn the named basis, or else the default one, of some of the covariates."""
        context = self.context(positions, options)
        cls = self.default("tp") if name is None else self.basis_class(name)
        return self.learn(cls, positions, context)

    def _knots_of(self, position: int) -> Any:
        request = self.request
        labels = [each.label for each in request.covariates]
        own = request.options.get("knots")
        if own is None:
            return self.knots.get(labels[position])
        if isinstance(own, Mapping):
            for name in set(own) - set(labels):
                raise request.refuse(str(unknown("covariate in knots", name, labels)))
            return own.get(labels[position], self.knots.get(labels[position]))
        if sum(isinstance(each, Numeric) for each in request.covariates) > 1:
            raise request.refuse(f"say whose knots these are: knots=list({labels[0]}=c(...)).")
        return own

    def _check_covariates(self, cls: type[Basis], covariates: list[Numeric | Factor]) -> None:
        labels = [each.label for each in covariates]
        if len(covariates) > cls.most_covariates:
            raise self.request.refuse(
                f"bs={cls.name!r} takes at most {cls.most_covariates} covariate(s), not "
                f"{listing(labels)}. Use te({', '.join(labels)}, bs={cls.name!r})."
            )
        for each in covariates:
            if isinstance(each, Numeric) and cls.takes_factor:
                raise self.request.refuse(f"bs={cls.name!r} needs a factor. Write C({each.label}).")


def _check_spread(context: Context) -> None:
    """Warn when a few far values take up the range over which a basis spreads its functions."""
    values = context.x[:, 0]
    tail = len(values) // 20
    low, high = values[tail], values[-1 - tail]
    if high - low < 0.005 * (values[-1] - values[0]):
        warn(
            f"{context.text}: nine tenths of the values of {context.names[0]} lie between {low:g} "
            f"and {high:g}, but they run from {values[0]:g} to {values[-1]:g}, so the smooth can "
            'hardly bend where the data are. Check for errors, transform them, or use bs="graded".'
        )


def _check_basis(basis: Basis, context: Context) -> None:
    """Catch the slips in a user's basis that would otherwise give a wrong fit."""
    name, penalties = type(basis).__name__, basis.penalties()
    values = np.asarray(basis.evaluate(context.x[:100], (0,) * len(context.names)))
    if not penalties:
        raise context.refuse(f"{name} has no penalty. Give one; fx=TRUE switches it off.")
    if values.shape != (len(context.x[:100]), basis.size) or not np.isfinite(values).all():
        raise context.refuse(
            f"{name}.evaluate must return finite numbers, with a row for each point and the "
            f"{basis.size} columns of its penalty. It returned shape {values.shape}."
        )
    for matrix, rank in penalties:
        square = np.shape(matrix) == (basis.size,) * 2 and np.isfinite(matrix).all()
        if not square or np.abs(matrix - matrix.T).max() > 1e-9 * np.abs(matrix).max():
            raise context.refuse(f"{name}'s penalties must be finite, symmetric and of one size.")
        spectrum = np.linalg.eigvalsh(matrix)[::-1]
        rest = np.abs(spectrum[rank:]).max(initial=0.0)
        if not (0 < rank <= basis.size and rest < 1e-10 * spectrum[0] < 1e5 * spectrum[rank - 1]):
            found = int((spectrum > 1e-12 * spectrum[0]).sum())
            raise context.refuse(
                f"{name} declares a penalty of rank {rank}, but it has {found} positive "
                f"eigenvalues and its smallest is {spectrum[-1]:.3g}. Correct the matrix or rank."
            )
