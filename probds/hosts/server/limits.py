"""How much the server lets its clients ask for."""

from dataclasses import asdict, dataclass, field

from probds.hosts.server.memory import MIB, available_memory


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How much a server lets its clients ask for. Sizes are in bytes."""

    request_size: int = 128 * MIB
    """Of one request, and of one transaction. A larger request closes its connection."""
    arguments: int = MIB
    """Words in one request. More close the connection."""
    reply_size: int = 1024 * MIB
    """Of one reply. A larger one is replaced by an error."""
    connections: int = 10_000
    """Clients at once. The next is told so and closed."""
    unread_output: int = 32 * MIB
    """Replies that a client has not read. Past this, its requests wait."""
    memory: int = field(default_factory=lambda: available_memory() // 2)
    """Of all keys. Past this, commands that grow answer OOM.

    The default is half of what the machine, or the container, has.
    """

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not isinstance(value, int) or not 0 < value < 2**62:
                raise ValueError(f"the limit {name} must be a positive integer, not {value!r}")
