"""Example data sets, and generators of new data from the same designs."""

from bgam.datasets.bundled import describe, load, names
from bgam.datasets.designs import (
    simulate_binary_visits,
    simulate_bp24,
    simulate_cluster_trial,
    simulate_co2,
    simulate_count_visits,
    simulate_curved_trend,
    simulate_test_functions,
    simulate_tumour,
)

__all__ = [
    "describe",
    "load",
    "names",
    "simulate_binary_visits",
    "simulate_bp24",
    "simulate_cluster_trial",
    "simulate_co2",
    "simulate_count_visits",
    "simulate_curved_trend",
    "simulate_test_functions",
    "simulate_tumour",
]
