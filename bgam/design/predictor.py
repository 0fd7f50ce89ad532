"""The terms of one linear predictor, between reading its formula and learning its smooths."""

from dataclasses import dataclass, field

from bgam import limits
from bgam.arrays import Floats
from bgam.design.data.covariate import Factor
from bgam.design.data.variables import AS_FACTOR
from bgam.design.roles import Roles, estimated_width
from bgam.design.smooths.smooth_term import SmoothRequest
from bgam.design.term_priors import check_offered
from bgam.design.terms.coding import code_terms, identify
from bgam.design.terms.effects import Effect, read_bar
from bgam.design.terms.linear import Indicators, LinearTerm, Product
from bgam.design.terms.term import Term, prefix_of
from bgam.errors import BgamError
from bgam.formula.algebra import RandomEffect, Terms
from bgam.formula.nodes import Node


@dataclass
class Predictor:
    """One formula's right side, read in two passes so that roles can carry across formulas.

    The `implied` products are added where the written ones do not span them, each with its note.
    """

    name: str
    terms: Terms
    roles: Roles
    products: list[Product] = field(default_factory=list)
    implied: dict[Product, str] = field(default_factory=dict)
    penalised: list[SmoothRequest | Effect] = field(default_factory=list)

    def survey(self) -> None:
        """Read the parametric terms, and note which columns serve as factors."""
        self.products = code_terms(self.terms, self.roles.variables)
        self.roles.note_numbers(self.products)
        for item in self.terms.penalised:
            if isinstance(item, RandomEffect):
                self.roles.groupings.read(item.grouping)
            else:
                self.roles.survey(item)

    def read(self) -> None:
        """Read the smooths and random effects, and bring in the group means that they imply."""
        for item in self.terms.penalised:
            if isinstance(item, RandomEffect):
                self.penalised.append(effect := read_bar(item, self.roles.groupings))
                check_offered(effect.label, effect.distribution)
            else:
                self.penalised += self.roles.read(item, self.name)
        self._check_repeats()
        self._add_group_means()

    def sizes(self) -> list[tuple[str, int, int, str | None]]:
        """Give each term's label, columns, levels and grouping, without evaluating any."""
        sizes: list[tuple[str, int, int, str | None]] = [
            (product.label, product.width, 1, None) for product in (*self.products, *self.implied)
        ]
        for item in self.penalised:
            if isinstance(item, Effect):
                label, width = item.label, sum(product.width for product in item.products)
                limits.check_effects(label, width, len(item.grouping.levels), item.correlated)
            else:
                label, width = item.text, estimated_width(item)
            group = item.grouping
            levels, name = (len(group.levels), group.label) if group else (1, None)
            sizes.append((label, width, levels, name))
        return sizes

    def parametric(self) -> list[tuple[Term, Floats]]:
        """Make the intercept and the parametric terms, with their values."""
        sample, prefix, found = self.roles.sample, prefix_of(self.name), []
        added = {product.label: note for product, note in self.implied.items()}
        products = [*self.products, *self.implied]
        for product, values in identify(products, sample.table, len(self.implied)):
            label = prefix + product.label
            if product.label in added:
                sample.note(self.name, added[product.label])
            elif product.omitted:
                count = len(product.omitted)
                columns = f"{count} column{'s' * (count > 1)}"
                sample.note(self.name, f"{label} omits {columns} that the model already spans.")
            term: Term = LinearTerm(
                label=label,
                parent=label,
                kind="parametric" if product.parts else "intercept",
                predictor=self.name,
                columns=product.columns,
                names=tuple(prefix + name for name in product.names),
                products=(product,),
            )
            found.append((term, values))
        return found

    def _check_repeats(self) -> None:
        seen: dict[tuple[object, str], Effect] = {}
        for effect in self.penalised:
            if isinstance(effect, Effect):
                for product in effect.products:
                    first = seen.setdefault((effect.grouping, product.label), effect)
                    if first is not effect:
                        raise effect.node.error(
                            f"{first.label} and {effect.label} both give {effect.grouping.label} a "
                            f"random {product.label}, and their variances cannot be told apart. "
                            "Keep one; (0 + x | g) is a slope without an intercept."
                        )

    def _add_group_means(self) -> None:
        split = [
            (item.by, item.options.get("pc") is None)
            for item in self.penalised
            if isinstance(item, SmoothRequest) and isinstance(item.by, Factor)
        ]
        wanted = {by.expression: by for by, _ in split}
        centred = {by.expression for by, is_centred in split if is_centred}
        for node in self.terms.unmatched:
            if not any(_is(node, by) for by in wanted.values()):
                raise node.error(
                    f"'- {node.label}' removes nothing: it is neither an earlier term nor the "
                    "factor of a by=."
                )
        mains = [
            part.factor.expression
            for product in self.products
            for part in product.parts
            if isinstance(part, Indicators) and len(product.parts) == 1
        ]
        has_constant = self.terms.intercept or bool(mains)
        for expression, by in wanted.items():
            left_out = any(_is(node, by) for node in self.terms.removed)
            if left_out or expression in mains or self._has_random_intercept(expression):
                continue
            if expression not in centred:
                self.roles.sample.notes.append(
                    f"The curves of by={by.label} all meet at pc. Add {by.label} to the formula to "
                    "let them differ there."
                )
            elif len(by.levels) > has_constant:
                self.implied[Product((Indicators(by, int(has_constant)),))] = (
                    f"The group means of {prefix_of(self.name)}{by.label} were added, as each "
                    f"curve of by={by.label} is centred. Write '- {by.label}' to leave them out."
                )
                has_constant = True
        if not (self.products or self.penalised):
            raise BgamError(
                f"The formula for {self.name} has nothing to estimate. Keep the intercept or add "
                "a term."
            )

    def _has_random_intercept(self, factor: Node) -> bool:
        return any(
            item.grouping is not None
            and [each.expression for each in item.grouping.factors] == [factor]
            and (
                not item.products[0].parts
                if isinstance(item, Effect)
                else item.by is None and item.function == "s"
            )
            for item in self.penalised
        )


def _unwrapped(node: Node) -> Node:
    """Take ``g`` out of ``C(g)`` and its like."""
    converts = node.function in AS_FACTOR
    return _unwrapped(node.positional[0]) if converts and node.positional else node


def _is(node: Node, by: Factor) -> bool:
    return _unwrapped(node) == by.expression or node.label == by.label
