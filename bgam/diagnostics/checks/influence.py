"""Find subjects and rows that the rest of the data would not have predicted."""

import numpy as np
from scipy import linalg, special

from bgam.arrays import Bools, Floats, Ints
from bgam.design.term_priors import prior_of
from bgam.design.terms.grouping import by_level
from bgam.diagnostics.finding import Finding
from bgam.diagnostics.linearised import Linearised
from bgam.diagnostics.subjects import Subjects
from bgam.errors import listing
from bgam.latent.factorisation import whitening

# The chance of a false alarm in each test, over all subjects or all rows.
LEVEL = 0.004
# A shift is judged against few subjects, so a stricter level would miss much.
SHIFT_LEVEL = 0.02
FEWEST_SUBJECTS = 5


def influence_findings(model: Linearised, subjects: list[Subjects], rows: bool) -> list[Finding]:
    """Name wild subjects and, if `rows`, wild rows outside those subjects."""
    findings = []
    wild_rows = _wild_rows(model) & rows
    named = np.zeros(len(wild_rows), bool)
    for each in subjects:
        if each.codes.max() + 1 < FEWEST_SUBJECTS:
            continue
        level = LEVEL / len(subjects)
        shifted = _shifted(model, each, SHIFT_LEVEL / len(subjects))
        noisy = np.setdiff1d(_noisy(model, each.codes, level), shifted) if rows else shifted[:0]
        for wild, how in ((shifted, "effects far from"), (noisy, "residuals far larger than")):
            own = np.isin(each.codes, wild) & ~named
            if own.any():
                findings.append(_subject_finding(model, each, own, how))
                named |= own
    if (wild_rows & ~named).any():
        findings.append(_row_finding(model, wild_rows & ~named))
    return findings


def _outliers(scores: Floats, level: float) -> Ints:
    """Return the scores that are too large for the spread of the smaller ones.

    Several are tried in turn, so that two wild subjects do not hide each other.
    """
    order = np.argsort(-np.abs(scores))
    count = 0
    for k in range(1, min(1 + len(scores) // 8, 5) + 1):
        rest = scores[order[k:]]
        spread = rest.std(ddof=1) * np.sqrt(1 + 1 / len(rest)) + 1e-12
        t = abs(scores[order[k - 1]] - rest.mean()) / spread
        if 2 * special.stdtr(len(rest) - 1, -t) < level / len(scores) / k**2:
            count = k
    return order[:count]


def _shifted(model: Linearised, subjects: Subjects, level: float) -> Ints:
    """Find subjects whose level, slope or shape lies far outside the others'."""
    fitted, spec, codes = model.fitted, model.fitted.spec, subjects.codes
    design, count = spec.design, int(codes.max()) + 1
    if not all(prior_of(design.terms[i]).gaussian for i in subjects.terms):
        return codes[:0]  # Heavy tails expect such subjects, and give them little say.
    values = np.hstack([design.training[i] for i in subjects.terms] or [np.ones((len(codes), 1))])
    roots = [prior_of(design.terms[i]).root(fitted.hyper) for i in subjects.terms]
    root = linalg.block_diag(*roots) if roots else np.zeros((1, 1))
    width, total = values.shape[1], by_level(np.ones((len(codes), 1)), codes, count).T
    columns = model.weigh(values)
    gram = np.stack([total @ (columns * column[:, None]) for column in columns.T], axis=1)
    # Each subject's scores about a typical subject, and their variance over subjects.
    widened = np.eye(width) + gram @ (root @ root.T)
    scores = np.einsum("sij,sj->si", widened, total @ (columns * model.residuals[:, None]))
    # Orthogonal directions tell a subject's level from its slope, wherever zero lies.
    turn = whitening(gram.sum(axis=0))
    variance = np.einsum("ij,sik,kj->sj", turn, widened @ gram, turn, optimize=True)
    scores, columns = scores @ turn / np.sqrt(np.maximum(variance, 1e-300)), columns @ turn

    # Scores of sparse counts are skewed, so the exact residuals about a typical subject must agree.
    effects = [fitted.beta[design.slices[i]].reshape(count, -1) for i in subjects.terms]
    own = np.einsum("ij,ij->i", values, np.hstack(effects)[codes]) if effects else 0.0
    typical = np.nan_to_num(fitted.moments_at(fitted.etas["mu"] - own)[0], nan=8.0)
    typical *= np.sqrt(fitted.repeats)
    lengths = np.sqrt(np.maximum(total @ np.square(columns), 1e-300))
    far = np.abs(total @ (columns * typical[:, None])) / lengths > 3.5

    wild = [np.empty(0, np.int64)]
    for j in range(turn.shape[1]):
        informed = np.flatnonzero(variance[:, j] > 1e-6 * variance[:, j].max())
        if len(informed) >= FEWEST_SUBJECTS:
            outlying = informed[_outliers(scores[informed, j], level / width)]
            wild.append(outlying[far[outlying, j]])
    return np.unique(np.concatenate(wild))


def _noisy(model: Linearised, codes: Ints, level: float) -> Ints:
    """Find subjects whose residuals are far larger than the others', even without the largest."""
    squares, repeats = np.square(model.fitted.sizes), model.fitted.repeats
    sizes, largest = np.bincount(codes, repeats), np.zeros(codes.max() + 1)
    np.maximum.at(largest, codes, squares)
    sums = np.bincount(codes, repeats * squares)
    typical = np.median(sums / np.maximum(special.chdtri(sizes, 0.5), 1e-300)) + 1e-300
    # Wilson and Hilferty's normal scores of a chi-square.
    scores = (np.cbrt(sums / sizes / typical) - 1 + 2 / (9 * sizes)) * np.sqrt(4.5 * sizes)
    spread = max(1.0, 1.4826 * np.median(np.abs(scores)))
    critical = 0.5 - special.ndtri(level / len(sizes))
    throughout = sums - largest > 3 * typical * np.maximum(sizes - 1, 1)
    return np.flatnonzero((scores > critical * spread) & throughout)


def _wild_rows(model: Linearised) -> Bools:
    """Find rows too far out for the family, or far out and with a large Cook's distance."""
    fitted, spec = model.fitted, model.fitted.spec
    if spec.family.normal_response(spec.response) is not None:
        size = fitted.sizes
    else:
        # Without randomisation, so that no row is named by chance.
        below, at = spec.family.cdf(spec.response.rows, fitted.etas["mu"], fitted.extras)
        size = -special.ndtri(np.clip(np.minimum(at, 1 - below), 1e-300, 0.5))
    repeats = fitted.repeats
    leverage = np.minimum(model.leverage / repeats, 1 - 1e-6)
    deleted = size / np.sqrt(1 - leverage)
    cook = deleted**2 * leverage / (1 - leverage) / max(leverage @ repeats, 1.0)
    critical = -special.ndtri(LEVEL / (2 * repeats.sum()))
    linear = np.abs(model.residuals) / np.sqrt(repeats * (1 - leverage))
    return (size > critical) | ((cook > 1) & (np.minimum(deleted, linear) > 3.2))


def _subject_finding(model: Linearised, subjects: Subjects, rows: Bools, how: str) -> Finding:
    design = model.fitted.spec.design
    labels = design.data.loc[rows, list(subjects.columns)].drop_duplicates().astype(str)
    names = labels.agg(":".join, axis=1)
    term = design.terms[subjects.terms[0]].label if subjects.terms else subjects.label
    one = len(names) == 1
    message = (
        f"{subjects.label} {listing(names, 6)} {'has' if one else 'have'} {how} those of the "
        f"other subjects. Check {'its' if one else 'their'} data, and refit without "
        f"{'it' if one else 'them'} to see whether the conclusions hold."
    )
    return Finding("influence", term, message)


def _row_finding(model: Linearised, wild: Bools) -> Finding:
    spec = model.fitted.spec
    rows = np.flatnonzero(wild)
    rows = rows[np.argsort(-model.fitted.sizes[rows])]
    one = len(rows) == 1
    remedy = spec.family.remedies.outliers
    robust = f", or try {remedy}" if remedy else ""
    message = (
        f"{'Row' if one else 'Rows'} {listing(spec.design.data.index[rows], 6)} of "
        f"{spec.response.label} {'lies' if one else 'lie'} far from what the other rows predict. "
        f"Check the data and refit without {'it' if one else 'them'}{robust}."
    )
    return Finding("influence", spec.response.label, message)
