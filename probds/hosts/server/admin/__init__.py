"""The embedded server's own commands: authentication, clients, its state, saving and stopping."""

from probds.hosts.server.admin import auth, backup, clients, info, saving  # noqa: F401
from probds.hosts.server.admin.common import module

__all__ = ["module"]
