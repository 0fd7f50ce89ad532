"""Treatment coding by R's rules, and the check that the resulting columns can be told apart."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bgam.arrays import Floats
from bgam.design.data.covariate import Factor, Numeric
from bgam.design.data.table import Table
from bgam.design.data.variables import Variables, check_magnitude
from bgam.design.terms.linear import Indicators, Part, Product, multiply
from bgam.design.terms.polynomial import Polynomial, read_polynomial
from bgam.design.terms.regression_spline import RegressionSpline, read_spline
from bgam.errors import BgamError, listing
from bgam.formula.algebra import Terms
from bgam.formula.nodes import Node

_TOLERANCE = 1e-7  # the share of a column that must be new, as in R's lm


def code_terms(terms: Terms, variables: Variables) -> list[Product]:
    """Choose the columns of the intercept and of each parametric term.

    A factor loses its reference level where the rest of its term lies within an earlier term.
    Without an intercept, the first such factor keeps it.
    """
    nodes = dict.fromkeys(node for product in terms.products for node in product)
    read = {node: _read(node, variables) for node in nodes}
    products, has_constant = [Product()] * terms.intercept, terms.intercept
    earlier: list[set[Node]] = [set()]
    for product in terms.products:
        parts: list[Part] = []
        for node in product:
            variable = read[node]
            if not isinstance(variable, Factor):
                parts.append(variable)
                continue
            rest = set(product) - {node}
            contrast = any(rest <= term for term in earlier)
            parts.append(Indicators(variable, int(contrast and has_constant)))
            has_constant = has_constant or contrast
        products.append(Product(tuple(parts)))
        earlier.append(set(product))
    return products


def _read(node: Node, variables: Variables) -> Numeric | Polynomial | RegressionSpline | Factor:
    if node.function == "poly":
        return read_polynomial(node, variables)
    if node.function in ("ns", "bs"):
        return read_spline(node, variables)
    variable = variables.read(node)
    if isinstance(variable, Numeric):
        return variable
    levels = variable.levels
    if len(levels) < 2:
        raise node.error(
            f"{node.label} has only the level {levels[0]!r} in the rows used. Remove it."
        )
    variables.sample.refuse_misread(node)
    return variable


def identify(
    products: Sequence[Product], table: Table, implied: int = 0
) -> list[tuple[Product, Floats]]:
    """Evaluate products, omitting redundant columns and refusing collinear ones.

    A column is redundant if it would be for any data, like the last cell of ``1 + a:b``, or if
    it belongs to one of the last `implied` products, which the user did not write.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        blocks = [product.values(table) for product in products]
    for product, block in zip(products, blocks, strict=True):
        check_magnitude(product.label, block)
    if not products:
        return []
    centre = not products[0].parts
    aliased = _aliased(np.hstack(blocks), centre)
    if not aliased:
        return list(zip(products, blocks, strict=True))
    owners = [(i, j) for i, product in enumerate(products) for j in range(product.width)]
    redundant = _aliased(_generic(products), centre)
    for column, partners in aliased.items():
        if column not in redundant and owners[column][0] < len(products) - implied:
            raise _collinear(products, column, partners, len(table))
    found = []
    for i, (product, block) in enumerate(zip(products, blocks, strict=True)):
        omitted = tuple(owners[column][1] for column in aliased if owners[column][0] == i)
        if len(omitted) < product.width:
            found.append((replace(product, omitted=omitted), np.delete(block, omitted, axis=1)))
        elif i < len(products) - implied:
            raise BgamError(f"{product.label} adds nothing to the terms before it. Remove it.")
    return found


def _aliased(matrix: Floats, centre: bool) -> dict[int, list[int]]:
    """Map each column that earlier ones span to those that it is made of. Overwrites `matrix`."""
    sizes = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    if centre:  # so that a large offset, as in a time stamp, does not pass for collinearity
        matrix[:, 1:] -= matrix[:, 1:].mean(axis=0)
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    norms[norms == 0] = 1.0
    matrix /= norms
    tolerance = np.maximum(_TOLERANCE, 1e-14 * sizes / norms)
    # The cross-product is far cheaper than a QR, and settles all but the doubtful cases.
    if np.linalg.eigvalsh(matrix.T @ matrix)[0] > max(tolerance.max() ** 2, 1e-9):
        return {}
    reduced = np.linalg.qr(matrix, mode="r")
    basis = np.zeros((min(reduced.shape), len(reduced)))
    kept: list[int] = []
    spanned = []
    for j, column in enumerate(reduced.T):
        known = basis[: len(kept)]
        rest = column - known @ column @ known
        rest -= known @ rest @ known
        if (norm := np.linalg.norm(rest)) > tolerance[j]:
            basis[len(kept)] = rest / norm
            kept.append(j)
        else:
            spanned.append(j)
    weights = np.linalg.lstsq(reduced[:, kept], reduced[:, spanned], rcond=None)[0]
    return {
        j: [k for k, weight in zip(kept, column, strict=True) if abs(weight) > 1e-5]
        for j, column in zip(spanned, weights.T, strict=True)
    }


def _generic(products: Sequence[Product]) -> Floats:
    """Evaluate products at random values, where only the formula can make columns dependent.

    A factor's indicators are replaced by random numbers that, like them, sum to one.
    """
    rng, rows = np.random.default_rng(0), sum(product.width for product in products) + 10
    drawn: dict[Part | Factor, Floats] = {}

    def draw(part: Part) -> Floats:
        if not isinstance(part, Indicators):
            return drawn.setdefault(part, rng.normal(size=(rows, Product((part,)).width)))
        if part.factor not in drawn:
            values = rng.normal(size=(rows, len(part.factor.levels)))
            drawn[part.factor] = values + (1 - values.sum(axis=1, keepdims=True)) / values.shape[1]
        return drawn[part.factor][:, part.first :]

    return np.hstack([multiply([draw(part) for part in p.parts], rows) for p in products])


def _collinear(
    products: Sequence[Product], column: int, partners: list[int], rows: int
) -> BgamError:
    names = [name for product in products for name in product.names]
    product = [product for product in products for _ in range(product.width)][column]
    if not products[0].parts:  # the columns were centred, so the intercept is only rounding
        partners = [i for i in partners if i]
    if partners:
        cause = f"is collinear with {listing(names[i] for i in partners)}"
    elif products[0].parts:
        cause = "is zero in every row"
    else:
        cause = "is constant, so collinear with the intercept"
    remedy = "Remove one of the terms."
    factors = [part.label for part in product.parts if isinstance(part, Indicators)]
    if len(names) > rows:
        remedy = f"There are {len(names)} coefficients for {rows} rows: remove some terms."
    elif len(factors) > 1:
        remedy = (
            f"If a combination of {' and '.join(factors)} has no rows, "
            f"interaction({', '.join(factors)}) gives one effect for each that has."
        )
    elif factors:
        remedy = f"Remove one of the terms, or write a nested factor as (1 | {factors[0]})."
    return BgamError(
        f"The effect {names[column]!r} of the term {product.label} cannot be estimated: "
        f"it {cause}. {remedy}"
    )
