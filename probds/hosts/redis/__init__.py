"""Modules of commands inside a real Redis or Valkey. docs/redis-module.md is the manual."""

from probds.hosts.redis._installation import module_args

__all__ = ["module_args"]
