"""Saved fits: one netCDF file that holds data only."""

from bgam.storage.netcdf import FORMAT, read, write

__all__ = ["FORMAT", "read", "write"]
