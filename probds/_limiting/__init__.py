"""What every limiter has around its `hit`, whether it is plain, shared or in Redis."""
