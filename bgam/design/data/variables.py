"""Turn pieces of a formula into variables, freezing whatever they learn from the data."""

import itertools
import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bgam import limits
from bgam.arrays import Floats
from bgam.design.data.column import label_of
from bgam.design.data.covariate import Factor, Numeric
from bgam.design.data.expression import TRUTH, is_logical
from bgam.design.data.sample import Sample
from bgam.errors import BgamError, listing, unknown
from bgam.formula.algebra import SMOOTHS
from bgam.formula.arguments import CONSTANTS, as_tuple, bind, literal
from bgam.formula.functions import FUNCTIONS, SYNONYMS
from bgam.formula.nodes import Node, call, constant
from bgam.frequencies import Frequencies

_SUMMARIES: dict[str, Callable[[Frequencies, Floats], float]] = {
    "mean": Frequencies.mean,
    "median": Frequencies.median,
    "min": lambda _, x: x.min(),
    "max": lambda _, x: x.max(),
    "sd": Frequencies.sd,
}
_CONVERSIONS = ("as.numeric", "as.double", "as.integer")
# The functions that make a factor of one variable, with their options.
AS_FACTOR = {
    "C": ("levels", "ref"),
    "factor": ("levels", "labels", "ordered"),
    "as.factor": (),
    "ordered": ("levels", "labels"),
    "as.ordered": (),
    "relevel": ("ref",),
}
_ORDERING = ("ordered", "as.ordered")
_FACTORS = (*AS_FACTOR, "interaction", "cut")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_TERMS = (*SMOOTHS, "poly", "ns", "bs", "offset")
_MISPLACED = {
    **dict.fromkeys(_TERMS, "is a term of its own and cannot stand here."),
    **dict.fromkeys(("cbind", "censored", "Surv"), "can only be the whole response."),
    **dict.fromkeys(("c", "list"), "makes a list, where one value for each row is needed."),
    "strata": "is written s(time, by=g), which gives each level its own baseline hazard.",
    "tt": "is not needed: the time column is the running time, as in ti(time, x) or x:log(time).",
    "pspline": "is written s(x).",
    **dict.fromkeys(("frailty", "cluster"), "is not available. A frailty is written (1 | g)."),
}


class Variables:
    """Reads the variables of one model against its sample.

    Whatever is learned from the rows counts each as `frequencies` says. `learned` keeps
    what is costly to learn, from one design of the model to the next.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.frequencies = Frequencies()
        self.learned: dict[object, Any] = {}

    def read(self, node: Node) -> Numeric | Factor:
        """Read a variable whose role is left to its type. Tests count as factors, as in R."""
        if self.holds_labels(node):
            return self.factor(node)
        variable = self.numeric(node)
        frozen = variable.expression
        return self._learn(node, frozen) if is_logical(frozen) else variable

    def holds_labels(self, node: Node) -> bool:
        """Tell whether a piece is text, a category, a bool column or an explicit factor."""
        node = _bare(node)
        if node.kind == "name":
            column = self.sample.columns.get(node.value)
            return column is not None and column.kind == "factor"
        if _function(node) == "ifelse":
            return any(self.holds_labels(arg) for arg in node.positional[1:])
        return node.function in _FACTORS or (node.kind == "constant" and type(node.value) is str)

    def numeric(self, node: Node) -> Numeric:
        """Read a piece as a number for each row."""
        origins = [
            origin.to_datetime64()
            for name in node.names()
            if name.value in self.sample.columns
            and (origin := self.sample.columns[name.value].origin) is not None
        ]
        return Numeric(node.label, self._freeze(node, min(origins, default=None))[0])

    def matrices(self, node: Node) -> dict[str, int]:
        """Find the matrix columns that a piece reads, with their numbers of entries."""
        columns = (self.sample.columns.get(name.value) for name in node.names())
        return {column.name: column.entries for column in columns if column and column.entries}

    def entrywise(self, node: Node) -> Numeric:
        """Read a piece as a number for each entry of its matrices, or else for each row."""
        if not (matrices := self.matrices(node)):
            return self.numeric(node)
        if _bare(node).function in ("scale", "center"):
            raise node.error("R would scale each column of a matrix apart. Scale it in the data.")
        long, (entries, *_) = Variables(copy(self.sample)), matrices.values()
        columns, table = self.sample.columns, self.sample.table
        names = [name.value for name in node.names()]
        long.sample.table = table.unrolled(np.arange(len(table)), entries, names)
        long.sample.columns = {name: replace(own, entries=0) for name, own in columns.items()}
        if (counts := self.frequencies.counts) is not None:
            long.frequencies = Frequencies(counts.repeat(entries))
        return long.numeric(node)

    def factor(self, node: Node) -> Factor:
        """Read a piece as a level for each row, whatever its type."""
        inner = _bare(node)
        if inner.function == "interaction":
            keywords = tuple(arg for arg in inner.args if arg.kind == "keyword")
            _, options = bind(replace(inner, args=keywords), 0, "drop")
            if not inner.positional or options.get("drop") is False:
                raise node.error("interaction() takes factors, and drops empty combinations.")
            parts = [self.factor(arg).expression for arg in inner.positional]
            return self._learn(node, call("interaction", *parts))
        if inner.function == "cut":
            return self._cut(inner)
        if inner.function in _FACTORS:
            return replace(self._converted(inner), label=node.label)
        if inner.kind == "name" and inner.value in self.sample.columns:
            ordered = self.sample.use_as_factor(inner.value).ordered
            return self._learn(node, Node("name", inner.value), ordered)
        if inner.kind == "constant":
            return self._learn(node, constant(inner.value))
        if self.holds_labels(inner):
            test, yes, no = bind(inner, 3)[0]
            branches = (self.factor(branch).expression for branch in (yes, no))
            return self._learn(node, call("choose", self.numeric(test).expression, *branches))
        frozen = self.numeric(node).expression
        if frozen.kind == "name":  # as in as.numeric(x)
            self.sample.use_as_factor(frozen.value)
        return self._learn(node, frozen)

    def _learn(self, node: Node, expression: Node, ordered: bool = False) -> Factor:
        factor = Factor(node.label, expression, (), ordered)
        with node.blamed():
            return replace(factor, levels=factor.labels(self.sample.table).present())

    def _converted(self, node: Node) -> Factor:
        if node.value == "C" and len(node.positional) > 1:
            raise node.error('Factors take treatment coding. Set its reference by C(g, ref="a").')
        (source,), options = bind(node, 1, *AS_FACTOR[node.value])
        factor = self.factor(source)
        levels = factor.levels
        wanted = tuple(map(label_of, as_tuple(options.get("levels", levels))))
        if left_out := set(levels).difference(wanted):
            raise node.error(f"levels= leaves out {listing(sorted(left_out))}. List every level.")
        if len(set(wanted)) < len(wanted):
            raise node.error("levels= repeats a level.")
        present = set(levels)
        levels = tuple(level for level in wanted if level in present)
        if "ref" in options:
            first = label_of(options["ref"])
            if first not in levels:
                raise node.error(str(unknown(f"level of {source.label}", first, levels)))
            levels = (first, *(level for level in levels if level != first))
        expression = factor.expression
        if expression.kind == "name" and levels != factor.levels:
            self.sample.reorder(expression.value, levels)
        if "labels" in options:
            names = _names(node, options["labels"], len(wanted))
            expression = call("rename", expression, constant(wanted), constant(names))
            levels = tuple(names[wanted.index(level)] for level in levels)
        ordered = flag(node, options, "ordered", factor.ordered or node.value in _ORDERING)
        return Factor(node.label, expression, levels, ordered)

    def _cut(self, node: Node) -> Factor:
        (source,), options = bind(node, 1, "breaks", "labels", "include.lowest", "right")
        label: Callable[[Any], str] = label_of
        breaks = as_tuple(count := options.get("breaks"))
        if type(count) is int and 2 <= count <= limits.BASIS_SIZE:
            breaks, label = _even_breaks(self.numeric(source).values(self.sample.table), count)
        if len(breaks) < 3 or not all(map(_is_number, breaks)) or sorted({*breaks}) != [*breaks]:
            raise node.error(
                "cut() needs three or more rising breaks, as in cut(x, c(0, 5, Inf)), or a number "
                "of intervals from 2 and a covariate that varies."
            )
        right = flag(node, options, "right", True)
        closed = flag(node, options, "include.lowest", False)
        form = "({},{}]" if right else "[{},{})"
        names = [form.format(*map(label, pair)) for pair in itertools.pairwise(breaks)]
        if closed:
            end = 0 if right else -1
            names[end] = f"[{names[end][1:-1]}]"
        settings = (breaks, _names(node, options.get("labels", (*names,)), len(names)))
        frozen = map(constant, (*settings, right, closed))
        return self._learn(node, call("cut", self.numeric(source).expression, *frozen))

    def _number(self, node: Node, epoch: np.datetime64 | None) -> Node:
        """Freeze a numeric expression. All dates in it count days from `epoch`."""
        node = _bare(node)
        function = _function(node)
        if self.holds_labels(node) and function != "ifelse":
            return self._truth(node)
        if node.kind == "constant":
            if node.value is None:
                raise node.error("A formula cannot make missing values. Set them in the data.")
            return constant(float(node.value))
        if node.kind == "name":
            return self._column(node, epoch)
        if function == "%in%":
            return self._membership(node)
        if function in _COMPARISONS and any(map(self.holds_labels, node.args)):
            return self._label_test(node)
        if function in _CONVERSIONS:
            (source,), _ = bind(node, 1)
            labelled = self.holds_labels(source)
            value = self._scores(source) if labelled else self._number(source, epoch)
            return call("trunc", value) if function == "as.integer" else value
        if function in _SUMMARIES:
            if len(node.positional) > 1 and function in ("min", "max"):
                raise node.error(f"For the row-wise {function}imum write p{function}().")
            (source,), _ = bind(node, 1, "na.rm")
            values = self._freeze(source, epoch)[1]
            return constant(float(_SUMMARIES[function](self.frequencies, values)))
        if function in ("scale", "center"):
            return self._scale(node, epoch)
        if function in ("log", "round") and len(node.args) > 1:
            return self._with_option(node, epoch)
        if function == "+":
            return call("+", *(self._number(arg, epoch) for arg in node.args))
        if function in FUNCTIONS:
            args, _ = bind(node, len(FUNCTIONS[function].slopes))
            return call(function, *(self._number(arg, epoch) for arg in args))
        raise node.error(_unavailable(node))

    def _freeze(self, node: Node, epoch: np.datetime64 | None) -> tuple[Node, Floats]:
        frozen = self._number(node, epoch)
        with node.blamed():
            values = Numeric(node.label, frozen).values(self.sample.table)
            check_magnitude(node.label, values)
        return frozen, values

    def _column(self, node: Node, epoch: np.datetime64 | None) -> Node:
        if node.value not in self.sample.columns:
            return constant(float(CONSTANTS[node.value]))
        if self.matrices(node):
            raise node.error(
                f"{node.label} is a matrix, which can only be a covariate or the by= of a smooth, "
                f"as in s(lag, by={node.label}). For a term on each of its columns, split it."
            )
        name, origin = Node("name", node.value), self.sample.columns[node.value].origin
        if origin is None or epoch is None or origin.to_datetime64() == epoch:
            return name
        return call("+", name, float((origin.to_datetime64() - epoch) / np.timedelta64(1, "D")))

    def _truth(self, node: Node) -> Node:
        """Read True and False as 1 and 0; any other label is not a number."""
        factor = self.factor(node)
        if set(factor.levels) <= set(TRUTH):
            return _zero_one(factor)
        if node.kind == "constant":
            raise node.error(f"{node.label} is text. A column's name goes bare or in `backquotes`.")
        if node.kind == "name" and (found := self.sample.misreading(node.value, needed=True)):
            raise node.error(f"{node.label} holds {found}")
        raise node.error(
            f"{node.label} is a factor, with levels {listing(factor.levels, 5)}, but a number is "
            'needed here. A factor can enter as g, s(x, by=g), s(x, g, bs="fs") or (1 | g).'
        )

    def _scores(self, node: Node) -> Node:
        factor = self.factor(node)
        if set(factor.levels) <= set(TRUTH):
            return _zero_one(factor)
        scores = pd.to_numeric(np.array(factor.levels, object), errors="coerce").astype(float)
        ranks = np.arange(1.0, len(scores) + 1)
        text = node.kind == "name" and not self.sample.is_category(node.value)
        if not text and np.isnan(scores).any():
            scores = ranks
        elif np.isnan(scores).any() or not (text or (scores == ranks).all()):
            raise node.error(
                f"It is not clear which numbers {listing(factor.levels, 5)} stand for. "
                f"Convert {node.label} in the data."
            )
        return factor.scored(scores)

    def _membership(self, node: Node) -> Node:
        source, values = node.args[0], as_tuple(literal(node.args[1]))
        if self.holds_labels(source):
            factor = self.factor(source)
            names = tuple(_level(node, factor, value) for value in values)
            return call("%in%", factor.expression, constant(names))
        if not values or not all(map(_is_number, values)):
            raise node.error(f"{source.label} holds numbers, so %in% needs numbers after it.")
        return call("among", self.numeric(source).expression, constant(values))

    def _label_test(self, node: Node) -> Node:
        source, other = map(_bare, node.args)
        operator = node.value
        if source.kind == "constant":
            source, other = other, source
            operator = operator.translate(str.maketrans("<>", "><"))
        if any(name.value in self.sample.columns for name in other.names()):
            raise node.error("Labels can only be compared with a constant, as in g == 'a'.")
        value = literal(other)
        if not self.holds_labels(source):
            column = self.sample.columns.get(source.value) if source.kind == "name" else None
            if column is None or column.kind == "numeric":
                raise node.error(f"{source.label} holds numbers and cannot be compared with text.")
            with node.blamed():
                return call(operator, Node("name", column.name), float(column.encode(value)[0]))
        factor = self.factor(source)
        if set(factor.levels) <= set(TRUTH) and value in (0, 1):
            return call(operator, _zero_one(factor), float(value))
        level = _level(node, factor, value)
        if operator in ("==", "!="):
            same = call("%in%", factor.expression, constant((level,)))
            return same if operator == "==" else call("!", same)
        if not factor.ordered:
            raise node.error(f"{source.label} has no order. Compare it with ==, != or %in%.")
        rank = factor.scored(range(len(factor.levels)))
        return call(operator, rank, float(factor.levels.index(level)))

    def _scale(self, node: Node, epoch: np.datetime64 | None) -> Node:
        scaling = node.value == "scale"
        (source,), options = bind(node, 1, *(("center", "scale") if scaling else ()))
        frozen, values = self._freeze(source, epoch)
        centre, spread = options.get("center", True), options.get("scale", scaling)
        if not all(isinstance(v, int | float) and abs(v) < 1e150 for v in (centre, spread)):
            raise node.error("center= and scale= take TRUE, FALSE or a number.")
        centre = float(self.frequencies.mean(values) if centre is True else centre)
        if spread is True:
            spread = self.frequencies.sd(values, centre)
        if spread is not False and spread <= 1e-14 * abs(centre):
            raise node.error(f"{source.label} does not vary, so it cannot be scaled.")
        centred = call("+", frozen, -centre)
        return centred if spread is False else call("/", centred, float(spread))

    def _with_option(self, node: Node, epoch: np.datetime64 | None) -> Node:
        key = "base" if node.value == "log" else "digits"
        (source,), options = bind(node, 1, key)
        frozen = self._number(source, epoch)
        if not _is_number(options[key]):
            raise node.error(f"{key}= takes a number; got {options[key]!r}.")
        if key == "base":
            return call("/", call("log", frozen), call("log", float(options[key])))
        step = call("^", 10.0, float(options[key]))
        return call("/", call("round", call("*", frozen, step)), step)


def check_magnitude(label: str, values: Floats) -> None:
    """Refuse values whose sums of squares would leave the range of floating point."""
    size = max(values.max(), -values.min())
    if size and not 1e-150 < size < 1e150:
        raise BgamError(f"{label} is of size {size:.0e}, too extreme to compute with. Rescale it.")


def flag(node: Node, options: dict[str, Any], key: str, default: bool) -> bool:
    """Read an argument that is true or false."""
    value = options.get(key, default)
    if not isinstance(value, bool):
        raise node.error(f"{key}= takes TRUE or FALSE; got {value!r}.")
    return value


def _even_breaks(x: Floats, count: int) -> tuple[tuple[float, ...], Callable[[Any], str]]:
    """Split a range, widened by 0.1% at each end as in R, and say how to write the breaks."""
    breaks = np.linspace(x.min(), x.max(), count + 1)
    breaks[[0, -1]] += np.ptp(x) * np.array([-1e-3, 1e-3])
    digits = next((d for d in range(3, 17) if len({f"{b:.{d}g}" for b in breaks}) > count), 17)
    return tuple(breaks.tolist()), lambda value: f"{value:.{digits}g}"


def _zero_one(factor: Factor) -> Node:
    return replace(factor, levels=TRUTH).scored((0, 1))


def _bare(node: Node) -> Node:
    while node.function in ("(", "I"):
        node = bind(node, 1)[0][0]
    return node


def _function(node: Node) -> str | None:
    return SYNONYMS.get(node.value, node.value) if node.kind == "call" else None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and not math.isnan(value)


def _level(node: Node, factor: Factor, value: Any) -> str:
    if label_of(value) not in factor.levels:
        raise node.error(str(unknown(f"level of {factor.label}", value, factor.levels)))
    return label_of(value)


def _names(node: Node, given: Any, count: int) -> tuple[str, ...]:
    names = tuple(map(label_of, as_tuple(given)))
    if not len(set(names)) == len(names) == count:
        raise node.error(f"labels= needs {count} different labels; got {listing(names)}.")
    return names


def _unavailable(node: Node) -> str:
    if node.value in _MISPLACED:
        return f"{node.value}() {_MISPLACED[node.value]}"
    if node.value == ":":
        return (
            "':' joins terms, not numbers. Write x * z for a product, interaction(a, b) for cells."
        )
    rowwise = [name for name in FUNCTIONS if name.isidentifier()]
    named = (*_TERMS, "I", "scale", "center", *_FACTORS)
    valid = (*named, *rowwise, *_SUMMARIES, *_CONVERSIONS)
    return f"{unknown('function', node.value, valid)} Compute anything else as a column."
