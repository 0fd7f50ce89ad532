"""The sizes past which a model is refused before anything large is allocated."""

from bgam.errors import BgamError

FORMULA_LENGTH = 20_000
NESTING = 40
TERMS = 1_000
BASIS_SIZE = 2_000
POLYNOMIAL_DEGREE = 25
DENSE_COEFFICIENTS = 10_000
CORRELATED_EFFECTS = 50
ARMA_ORDER = 60
CHAINS = 1_000
GCV_COEFFICIENTS = 3_000
PANELS = 36
MEMORY = 16 * 2**30


def check_memory(size: float, what: str, remedy: str) -> None:
    """Refuse `what` if it takes more than `MEMORY` bytes."""
    if size > MEMORY:
        raise BgamError(
            f"{what} would need about {size / 2**30:,.1f} GiB; the limit is "
            f"{MEMORY / 2**30:,.1f} GiB. {remedy} If the machine has the memory, raise "
            "bgam.limits.MEMORY (in bytes)."
        )


def check_effects(label: str, count: int, levels: int, correlated: bool) -> None:
    """Refuse a random effect with too many SDs and correlations for its `count` columns."""
    remedy = "For a factor f, (1 | g) + (1 | g:f) gives such effects one SD and one correlation."
    if correlated and count > CORRELATED_EFFECTS:
        raise BgamError(
            f"{label} gives each group {count:,} correlated effects; the limit is "
            f"{CORRELATED_EFFECTS:,}. {remedy}"
        )
    # A fit holds the derivative of each level's block in each of those parameters.
    parameters = count * (count + 1) // 2 if correlated else count
    what = f"{label}, with {count:,} effects for each of {levels:,} groups,"
    check_memory(24 * parameters * levels * count**2, what, remedy)


def eliminated[Key](sizes: dict[Key, int]) -> Key | None:
    """Choose, by their numbers of coefficients, the grouping that is eliminated level by level."""
    return max(sizes, key=sizes.__getitem__, default=None)


def check_crossed(dense: int, local: int, obstacle: str) -> None:
    """Refuse `dense` coefficients beside `local` ones, where an `obstacle` keeps factors dense."""
    remedy = "Use fewer levels or columns in the random effects."
    if obstacle:
        remedy = (
            f"With {obstacle}, only the largest grouping factor is kept out of that matrix. "
            "Remove a random effect, or fit a model without that by REML."
        )
    if dense > DENSE_COEFFICIENTS:
        raise BgamError(
            f"The model has {dense:,} coefficients that share one dense matrix; the limit is "
            f"{DENSE_COEFFICIENTS:,}. {remedy}"
        )
    what = f"A dense matrix of {dense:,} coefficients, with {local:,} more beside it,"
    check_memory(8 * (6 * dense**2 + 3 * local * dense), what, remedy)


def check_regions(label: str, regions: int) -> None:
    """Refuse to put a large map's regions in a dense matrix."""
    if regions > BASIS_SIZE:
        raise BgamError(
            f"{label} has {regions:,} regions, and this needs them in a dense matrix, for which "
            f"the limit is {BASIS_SIZE:,}. Use fit('reml'), or a coarser map."
        )


def check_size(rows: int, blocks: list[tuple[str, int, int, str | None]]) -> None:
    """Refuse a model that is too large to fit.

    Parameters
    ----------
    rows
        The number of rows in use.
    blocks
        For each term its label, its number of columns, its number of levels, and the label of
        its grouping. A term without a grouping has one level and None.
    """
    others = [(width, label) for label, width, _, grouping in blocks if grouping is None]
    dense = sum(size for size, _ in others)
    if dense > DENSE_COEFFICIENTS:
        size, label = max(others)
        raise BgamError(
            f"The model has {dense:,} coefficients outside its random effects, {size:,} "
            f"of them in {label}; the limit is {DENSE_COEFFICIENTS:,}. Lower k, or write a factor "
            'with many levels as a random effect: (1 | g), or s(x, g, bs="fs") for curves.'
        )
    columns = sum(width for _, width, _, _ in blocks)
    per_level = sum(width for _, width, _, grouping in blocks if grouping)
    local = sum(width * levels for _, width, levels, grouping in blocks if grouping)
    memory = 8 * (3 * rows * columns + 6 * dense**2 + 3 * local * (dense + per_level))
    label = max(blocks, key=lambda block: block[1])[0]
    check_memory(
        memory,
        f"A fit of {rows:,} rows and {columns:,} columns",
        f"Use fewer rows or shrink {label}, the widest term.",
    )
