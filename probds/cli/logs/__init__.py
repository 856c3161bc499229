"""Reading who asked when from a log, for `probds limit`."""
