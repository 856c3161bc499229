"""An embedded server that real Redis clients can use."""

from probds.hosts.server.limits import Limits
from probds.hosts.server.server import Server

__all__ = ["Limits", "Server"]
