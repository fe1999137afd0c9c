"""Dependency injection by type: each fact is computed on first use, at most once per scope.

A provider is a function that returns a fact. Its parameters, like a check's, are resolved by their annotations.
"""

from collections.abc import Callable, Iterable
from functools import cache
from threading import Lock
from typing import Any, cast, get_args, get_origin, get_type_hints
lazy import weakref

type Provider = Callable[..., object]

_MODULE_PROVIDERS: dict[type, Provider] = {}


class UnavailableError(Exception):
    """The input lacks what a fact needs. The message gives the cause, and the spec key that would supply it."""


class UndeclaredError(UnavailableError):
    """The user did not supply an optional spec key or input that a fact needs."""


class InapplicableError(UnavailableError):
    """The input was supplied and read, and is not of the kind that a fact is about."""


def fact[P: Provider](provider: P) -> P:
    """Register `provider` for its return type, which must be defined in the same module.

    Importing the type then registers the provider. Pass any other provider to `Facts` explicitly.
    """
    fact_type = get_type_hints(provider)["return"]
    if fact_type.__module__ != provider.__module__:
        raise TypeError(f"{provider.__name__} must be defined in {fact_type.__module__}, with {fact_type.__name__}")
    _MODULE_PROVIDERS[fact_type] = provider
    return provider


class Lazy[T]:
    """A parameter of type `Lazy[T]` defers a costly or optional fact until it is read."""

    def __init__(self, facts: Facts, fact_type: type[T]) -> None:
        # A fact may store this object. A strong reference would then keep the data alive after the run.
        self._facts: Facts = weakref.proxy(facts)
        self._fact_type = fact_type

    def get(self) -> T:
        """Return the fact. Raises `UnavailableError` if the input lacks what it needs."""
        return self._facts.get(self._fact_type)

    def get_optional(self) -> T | None:
        """Return the fact, or None if it is unavailable."""
        return self._facts.get_optional(self._fact_type)


class Facts:
    """A scope of facts. `values` are given facts, and `providers` adds to those that `@fact` registers."""

    def __init__(self, *values: object, providers: Iterable[Provider] = (), parent: Facts | None = None) -> None:
        self._values: dict[type, Any] = {type(value): value for value in values}
        self._given_types = frozenset(self._values)
        self._providers = {get_type_hints(provider)["return"]: provider for provider in providers}
        self._parent = parent
        self._unavailable_reasons: dict[type, tuple[type[UnavailableError], str]] = {}
        self._errors: dict[type, Exception] = {}
        self._locks: dict[type, Lock] = {}

    def derive(self, *overrides: object) -> Facts:
        """Return a child scope in which each of `overrides` replaces the fact of its type.

        The child recomputes the facts that depend on an override, and shares the others with this scope.
        To keep a fact whose dependency is overridden, pass it as an override too.
        """
        return Facts(*overrides, providers=self._providers.values(), parent=self)

    def get[T](self, fact_type: type[T]) -> T:
        """Return the fact of `fact_type`. A provider's exception is raised again on every later call."""
        if fact_type is Facts:
            return cast(T, self)  # Storing it would be a reference cycle that keeps the data alive after the run.
        if self._parent and not self._depends_on_override(fact_type, set()):
            return self._parent.get(fact_type)
        with self._locks.setdefault(fact_type, Lock()):
            if fact_type in self._unavailable_reasons:
                error_type, message = self._unavailable_reasons[fact_type]
                raise error_type(message)
            if fact_type in self._errors:
                raise self._errors[fact_type]
            if fact_type not in self._values:
                try:
                    provider = self._providers.get(fact_type) or _MODULE_PROVIDERS[fact_type]
                    self._values[fact_type] = self.call_with_facts(provider)
                except UnavailableError as reason:
                    # Storing the exception would keep its traceback's frames, and so the data, alive.
                    self._unavailable_reasons[fact_type] = type(reason), str(reason)
                    raise
                except Exception as error:
                    self._errors[fact_type] = error
                    raise
        value: T = self._values[fact_type]
        return value

    def get_optional[T](self, fact_type: type[T]) -> T | None:
        """Return the fact of `fact_type`, or None if it is unavailable."""
        try:
            return self.get(fact_type)
        except UnavailableError:
            return None

    def call_with_facts[T](self, function: Callable[..., T], **arguments: object) -> T:
        """Call `function`, taking each parameter from `arguments` by name, or else from this scope by type."""
        parameters = _get_parameter_types(function).items()
        return function(
            **{
                name: arguments[name] if name in arguments else self._resolve_parameter(hint)
                for name, hint in parameters
            }
        )

    def close(self) -> None:
        """Release the external resources of this scope's facts, such as a cluster connection."""
        for value in self._values.values():
            if hasattr(value, "close"):
                value.close()

    def _resolve_parameter(self, hint: Any) -> object:
        return Lazy(self, *get_args(hint)) if get_origin(hint) is Lazy else self.get(hint)

    def _depends_on_override(self, hint: Any, visited: set[type]) -> bool:
        """Return whether the providers' signatures lead from `hint` to a fact that this scope overrides."""
        fact_type = get_args(hint)[0] if get_origin(hint) is Lazy else hint
        if fact_type is Facts or fact_type in self._given_types:
            return True
        provider = self._providers.get(fact_type) or _MODULE_PROVIDERS.get(fact_type)
        if fact_type in visited or provider is None or self._is_given(fact_type):
            return False
        visited.add(fact_type)
        return any(self._depends_on_override(hint, visited) for hint in _get_parameter_types(provider).values())

    def _is_given(self, fact_type: type) -> bool:
        return fact_type in self._given_types or (self._parent is not None and self._parent._is_given(fact_type))


@cache
def _get_parameter_types(function: Provider) -> dict[str, Any]:
    return {name: hint for name, hint in get_type_hints(function).items() if name != "return"}
