"""Saved fits: one netCDF file that holds data only."""

from bgam.storage.netcdf import FORMAT, read, write, write_joint

__all__ = ["FORMAT", "read", "write", "write_joint"]
