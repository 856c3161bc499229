"""Public methods that block or are awaited, as their client's do, and their types."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    cast,
    overload,
)

from probds.remote._concurrency.runtime import ASYNCIO, BLOCKING, Coro, Runtime, T

P = ParamSpec("P")


class SyncClient(Protocol):
    def __enter__(self) -> Any: ...
    def execute_command(self, *args: Any, **options: Any) -> Any: ...


class AsyncClient(Protocol):
    async def __aenter__(self) -> Any: ...
    async def execute_command(self, *args: Any, **options: Any) -> Any: ...


AnyClient: TypeAlias = SyncClient | AsyncClient
ClientT = TypeVar("ClientT", bound=AnyClient, covariant=True)


def runtime_of(client: AnyClient) -> Runtime:
    if not hasattr(client, "execute_command"):
        raise TypeError(
            "client must be a redis-py client, such as redis.Redis.from_url(url), "
            f"not {type(client).__name__}"
        )
    return ASYNCIO if inspect.iscoroutinefunction(client.execute_command) else BLOCKING


class Driven(Generic[ClientT]):
    """An object whose `@driven` methods block or are awaited, as its client's do."""

    _runtime: Runtime

    def _require(self, *, blocking: bool, instead: str) -> None:
        if self._runtime.blocking != blocking:
            kind = "a blocking" if self._runtime.blocking else "an asyncio"
            raise TypeError(f"this {type(self).__name__} has {kind} client: use {instead}")


if TYPE_CHECKING:

    class DrivenMethod(Generic[P, T]):
        @overload
        def __get__(self, instance: Driven[SyncClient], owner: Any) -> Callable[P, T]: ...
        @overload
        def __get__(self, instance: Driven[AsyncClient], owner: Any) -> Callable[P, Coro[T]]: ...
        @overload
        def __get__(self, instance: Any, owner: Any) -> Callable[P, Any]: ...
        def __get__(self, instance: Any, owner: Any) -> Any: ...


def driven(method: Callable[Concatenate[Any, P], Coro[T]]) -> DrivenMethod[P, T]:
    @functools.wraps(method)
    def call(self: Driven[Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._runtime.drive(method(self, *args, **kwargs))

    return cast("DrivenMethod[P, T]", call)


def self_driven(method: Callable[Concatenate[Any, P], Coro[T]]) -> DrivenMethod[P, T]:
    """The type of `driven`, for a method that hands its coroutine to the runtime itself."""
    return cast("DrivenMethod[P, T]", method)
