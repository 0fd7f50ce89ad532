"""Repeat an analysis on simulated data, to plan a study or to check a method."""

from bgam.studies.result import Study
from bgam.studies.run import study

__all__ = ["Study", "study"]
