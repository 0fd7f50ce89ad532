"""A user's own draws of a model with predictors."""

from typing import Any

import numpy as np

from bgam.engines.convergence import diagnose
from bgam.engines.names import SAMPLE_DIMS
from bgam.engines.part import JointDraws
from bgam.engines.pymc.draws import posterior_of, read_part, statistics, unconverged, values_of
from bgam.engines.pymc.marks import parts_in, pymc_model


def read_joint(model: Any, idata: Any) -> JointDraws:
    """Check the draws against the model, and judge their convergence."""
    model, draws = pymc_model(model), posterior_of(idata)
    parts = tuple(each.part for each in parts_in(model))
    columns = [read_part(part, idata, draws).beta for part in parts]
    for name in (rv.name for rv in model.free_RVs if rv.name in draws.data_vars):
        shape = [size for dim, size in draws[name].sizes.items() if dim not in SAMPLE_DIMS]
        columns.append(values_of(draws, name, *shape).reshape(len(columns[0]), -1))
    values = np.hstack(columns)
    # A matrix of correlations has entries that never move.
    values = values[:, np.ptp(values, axis=0) > 0]
    diverging = statistics(idata, draws)["diverging"]
    convergence = diagnose(values[:, :0], values, diverging, draws.sizes["chain"])
    problems = unconverged(convergence, len(values))
    return JointDraws(parts=parts, tree=idata.copy(), convergence=convergence, problems=problems)
