"""The records that a saved fit may hold. Their names belong to the format, and never change."""

from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, NamedTuple, get_type_hints

import numpy as np
import pandas as pd

from bgam import correlation, priors
from bgam.bases import basis, deviations, lookup, piecewise, product, radial, stacked
from bgam.correlation.series import lattice, timeline
from bgam.covariance import Coupling, Covariance, SmallSample
from bgam.design import clock, design, outcome
from bgam.design.data import column, covariate
from bgam.design.smooths import smooth_term
from bgam.design.smooths.field import FieldTerm
from bgam.design.terms import grouping, linear, polynomial, regression_spline, term
from bgam.design.terms.field import Field
from bgam.engines.cones import Cone
from bgam.engines.empirical import projection
from bgam.engines.part import JointDraws, Part
from bgam.errors import BgamError, Problem, listing
from bgam.families import links, registry, response, unobserved
from bgam.formula import nodes
from bgam.posterior import Extra, NormalPosterior, SampledPosterior
from bgam.solvers.choice import Constraints
from bgam.specification import Specification

type Fields = dict[str, Any]


class Entry(NamedTuple):
    """How a dataclass is stored.

    Attributes
    ----------
    fields
        All of its fields: ``name``, or ``stored=name`` if the format calls it otherwise, or
        ``=name`` if it is not stored and comes back as its default.
    pack, unpack
        Reshape the fields into what is stored, and back, where new names are not enough.
    """

    kind: type
    fields: str
    pack: Callable[..., Fields] = dict
    unpack: Callable[..., Fields] = dict

    @property
    def names(self) -> dict[str, str]:
        """The stored name of each field."""
        return {word.split("=")[-1]: word.split("=")[0] for word in self.fields.split()}


def _pack_roots(dense: Any, index: Any, roots: Any, coupling: Any) -> Fields:
    """Write the subjects' blocks as the columns of a sparse root, which has no layout."""
    q = index.shape[1]
    starts, rows = q * np.arange(index.size + 1), np.repeat(index, q, axis=0).ravel()
    values = roots.mT.ravel()
    return {"dense": dense, "starts": starts, "rows": rows, "values": values, "coupling": coupling}


def _unpack_roots(dense: Any, starts: Any, rows: Any, values: Any, coupling: Any = None) -> Fields:
    q = int(np.diff(starts).max(initial=0))
    shape = (len(rows) // max(q * q, 1), q, q)
    index = rows.reshape(shape).diagonal(axis1=1, axis2=2).copy()
    roots = values.reshape(shape).mT.copy()
    return {"dense": dense, "index": index, "roots": roots, "coupling": coupling}


_TERM = "label parent kind predictor columns names penalties grouping correlated distribution"

RECORDS = {
    "model": Entry(
        Specification,
        "design family response structure series latent parameters modelled prior_scale "
        "named_priors unpenalised_sds resistant correlation_priors custom_priors given_keys "
        "like_mgcv fixed",
    ),
    "design": Entry(
        design.Design,
        "formulas terms predictors outcome offsets data columns weights dropped dropped_rows "
        "notes sizes clock partners",
    ),
    "clock": Entry(clock.Clock, "column first last shift breaks density"),
    "column": Entry(column.Column, "name kind levels ordered origin dropped guarded entries"),
    "expression": Entry(nodes.Node, "kind value args label =place"),
    "numeric": Entry(covariate.Numeric, "label expression"),
    "entries": Entry(covariate.Entries, "label expression count"),
    "factor": Entry(covariate.Factor, "label expression levels ordered"),
    "outcome": Entry(outcome.Outcome, "label variable failures status upper event entry least"),
    "response": Entry(
        response.Response, "label y weights trials status levels counted upper entry timed"
    ),
    "linear_term": Entry(linear.LinearTerm, f"{_TERM} products origins"),
    "interaction": Entry(linear.Product, "parts omitted"),
    "indicators": Entry(linear.Indicators, "factor first"),
    "polynomial": Entry(polynomial.Polynomial, "label covariate centre spread shift lag divisor"),
    "regression_spline": Entry(
        regression_spline.RegressionSpline, "label covariate knots weights degree natural"
    ),
    "smooth_term": Entry(
        smooth_term.SmoothTerm, f"{_TERM} covariates by level basis transform null_dimension shape"
    ),
    "field_term": Entry(
        FieldTerm, f"{_TERM} covariates by level basis transform null_dimension shape effects"
    ),
    "field": Entry(Field, "precision constraints pins log_det"),
    "grouping": Entry(grouping.Grouping, "label factors levels"),
    "penalty": Entry(term.Penalty, "matrix rank label unit fixed"),
    "basis": Entry(basis.StoredBasis, "functions matrices ranks"),
    "combination": Entry(basis.Combination, "inner matrix"),
    "stacked": Entry(stacked.Stacked, "parts"),
    "deviations": Entry(deviations.Deviations, "inner axes points shares"),
    "lookup": Entry(lookup.Lookup, "table"),
    "piecewise": Entry(piecewise.Piecewise, "breaks coefficients scale cyclic"),
    "tensor": Entry(product.TensorProduct, "margins dimensions"),
    "radial": Entry(radial.Radial, "centre scale knots kernel exponents weights"),
    "radial_kernel": Entry(radial.Kernel, "terms decay compact"),
    "series": Entry(correlation.Series, "structure rows=timeline parameters prefix"),
    "series_rows": Entry(timeline.Timeline, "codes order times"),
    "lattice": Entry(lattice.Lattice, "step slack unit"),
    "parameter": Entry(priors.Parameter, "name label lower upper prior start"),
    "prior": Entry(priors.Prior, "name on parameters"),
    "draws": Entry(
        SampledPosterior, "method chains beta hyper latent stats convergence notes problems token"
    ),
    "approximation": Entry(
        NormalPosterior,
        "method mean covariance conditional point intervals correlations ties loadings "
        "small_sample edf reference_df criteria smoothing_uncertainty seed notes problems extras "
        "varying=drawn_keys",
    ),
    "part": Entry(Part, "model=spec prefix etas latent variables"),
    "joint_draws": Entry(JointDraws, "parts =tree convergence notes problems"),
    "unobserved": Entry(unobserved.Unobserved, "link large"),
    "cone": Entry(Cone, "signed root following regression"),
    "extra": Entry(Extra, "parameter from_above loading"),
    "covariance": Entry(
        Covariance,
        "dense=factor index=local_index roots=local_roots coupling",
        _pack_roots,
        _unpack_roots,
    ),
    "coupling": Entry(Coupling, "mapping shapes upper constraints probes inflation"),
    "constraints": Entry(Constraints, "columns pins"),
    "problem": Entry(Problem, "message kind terms"),
    "small_sample": Entry(SmallSample, "scale axes excess powers effects"),
}
RECORDS["projected"] = Entry(
    projection.ProjectedPosterior,
    f"{RECORDS['approximation'].fields} free_mean shift loosening cones",
)


class Schema:
    """`RECORDS`, and a record for each member of a registry, under the name that users know."""

    def __init__(self) -> None:
        kinds: Fields = {f"basis:{name}": kind for name, kind in basis.registered().items()}
        kinds |= {f"family:{kind.name}": kind for kind in registry.FAMILIES.values()}
        kinds |= {f"link:{name}": type(link) for name, link in links.LINKS.items()}
        for name in correlation.__all__:
            if hasattr(kind := getattr(correlation, name), "bind"):
                series = get_type_hints(kind.bind, localns={"pd": pd})["return"]
                kinds |= {f"structure:{name}": kind, f"series:{name}": series}
        self.records = {n: _inherited(k) for n, k in kinds.items() if is_dataclass(k)} | RECORDS
        self.names = {record.kind: name for name, record in self.records.items()}

    def split(self, value: Any) -> tuple[str, Fields]:
        """Return the name of an object's record, and its stored fields."""
        name = self.names[type(value)]
        if isinstance(value, correlation.Series):  # Structures may share one class of series.
            name = f"series:{type(value.structure).__name__}"
        record = self.records[name]
        return name, record.pack(**{k: getattr(value, own) for own, k in record.names.items() if k})

    def build(self, name: str, stored: Fields) -> Any:
        """Invert `split`, without the class's constructor. A missing field takes its default."""
        if (record := self.records.get(name)) is None:
            own = "If that basis is your own, define or import its class before loading."
            remedy = own if name.startswith("basis:") else "Upgrade bgam."
            raise BgamError(f"it needs {name!r}, which this session does not have. {remedy}")
        built: Any = object.__new__(record.kind)
        values, names = record.unpack(**stored), record.names
        for field in fields(built):
            if (key := names.get(field.name)) in values:
                object.__setattr__(built, field.name, values.pop(key))
            elif field.default_factory is not MISSING:
                object.__setattr__(built, field.name, field.default_factory())
            elif field.default is MISSING:
                raise BgamError(f"its {name!r} lacks the field {field.name!r}. Fit it again.")
        if values:
            raise BgamError(f"its {name!r} has the unknown fields {listing(values)}. Upgrade bgam.")
        return built


def _inherited(kind: Any) -> Entry:
    """Store each field under its own name, unless the record of a base class gives it another."""
    parent = next((r.names for r in RECORDS.values() if issubclass(kind, r.kind)), {})
    # A field that the constructor does not take is a cache.
    names = [field.name for field in fields(kind) if field.init]
    return Entry(kind, " ".join(f"{parent.get(name, name)}={name}" for name in names))
