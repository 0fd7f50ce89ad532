"""Read formulas. The grammar waits for the first one, as importing formulae takes 0.1 s."""

from bgam.formula.nodes import Node


def parse_formula(formula: str) -> tuple[Node, Node]:
    """Read ``left ~ right``."""
    from bgam.formula.grammar import Reader

    return Reader(formula).sides()


def parse_expression(text: str) -> Node:
    """Read one of the package's own expressions."""
    from bgam.formula.grammar import Reader

    return Reader(text).one_side()
