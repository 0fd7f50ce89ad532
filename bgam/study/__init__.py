"""Repeat an analysis on simulated data, to plan a study or to check a method."""

from bgam.study.result import Study
from bgam.study.run import study

__all__ = ["Study", "study"]
