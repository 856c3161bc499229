"""The name under which the command line imports `_external`."""

from probds.hosts._external import guest_table as guest_table
