"""Runs as each Windows Python starts. Wine 8 refuses these options, which redis-py sets."""

import _socket

for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL", "TCP_KEEPCNT"):
    vars(_socket).pop(name, None)
