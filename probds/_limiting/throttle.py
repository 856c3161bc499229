"""The decorator that makes each call of a function a hit."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from probds.rates import Decision, RateLimitExceeded, Seconds

if TYPE_CHECKING:
    from probds._types import Item

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def throttled(
    wait: Callable[..., Decision],
    wait_async: Callable[..., Awaitable[Decision]],
    key: Item | Callable[..., Item] | None,
    cost: int,
    timeout: Seconds | None,
) -> Callable[[FunctionT], FunctionT]:
    from inspect import iscoroutinefunction

    def decorate(function: FunctionT) -> FunctionT:
        if not callable(function):
            raise TypeError("throttle needs its parentheses: write @limiter.throttle()")
        chosen = f"{function.__module__}.{function.__qualname__}" if key is None else key
        key_of = chosen if callable(chosen) else lambda *args, **kwargs: chosen

        def call(*args: Any, **kwargs: Any) -> Any:
            if not (decision := wait(key_of(*args, **kwargs), cost, timeout=timeout)):
                raise RateLimitExceeded(decision)
            return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            if not (decision := await wait_async(key_of(*args, **kwargs), cost, timeout=timeout)):
                raise RateLimitExceeded(decision)
            return await function(*args, **kwargs)

        wrapper = call_async if iscoroutinefunction(function) else call
        return cast(FunctionT, functools.update_wrapper(wrapper, function))

    return decorate
