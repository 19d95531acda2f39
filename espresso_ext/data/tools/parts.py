"""The former home of `read_tables`."""

from espresso_ext.data.datadir import read_tables

__all__ = ["read_tables"]
