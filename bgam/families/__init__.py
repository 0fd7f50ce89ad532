"""Response distributions and their links."""

from bgam.families.base import Family
from bgam.families.registry import FAMILIES, get_family
from bgam.families.response import RawResponse, Response, Rows

__all__ = ["FAMILIES", "Family", "RawResponse", "Response", "Rows", "get_family"]
