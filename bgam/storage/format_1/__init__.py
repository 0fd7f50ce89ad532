"""The reader of format 1, which named its objects after the classes of bgam 0.1.0.

It turns them into the records of format 2, and so knows none of today's classes.
"""

from bgam.storage.format_1.upgrade import read

__all__ = ["read"]
