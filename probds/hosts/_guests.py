"""The name under which the command line imports `external_table`."""

from probds.hosts._external import external_table as guest_table

__all__ = ["guest_table"]
