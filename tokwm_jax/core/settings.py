"""Settings are frozen dataclasses whose fields carry their own meaning and range."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from tokwm_jax.core.errors import InputError, unknown

Value = TypeVar("Value")


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a setting means and which values it may take."""

    meaning: str
    stated: bool = False  # whether the paper gives the default
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    choices: tuple[str, ...] = ()
    factory: bool = False  # whether `module:factory` may stand beside the choices
    cased: bool = False  # whether its text keeps its letter case

    def describe(self) -> str:
        choices = (*self.choices, "module:factory") if self.factory else self.choices
        names = ", ".join(f"`{name}`" for name in choices)
        return f"{self.meaning} ({names})" if self.choices else self.meaning

    def check(self, key: str, value: Any) -> None:
        if self.choices and value not in self.choices and not (self.factory and ":" in value):
            raise unknown(key, value, self.choices)
        for words, bound, holds in [
            ("at least", self.at_least, lambda bound: value >= bound),
            ("above", self.above, lambda bound: value > bound),
            ("at most", self.at_most, lambda bound: value <= bound),
            ("below", self.below, lambda bound: value < bound),
        ]:
            if bound is not None and not holds(bound):
                raise InputError(f"{key} must be {words} {bound}, got {value}")


def chosen(default: Value, meaning: str, **limits: Any) -> Value:
    """A setting that the paper leaves open."""
    return dataclasses.field(default=default, metadata={"rule": Rule(meaning, **limits)})


def stated(default: Value, meaning: str, **limits: Any) -> Value:
    """A setting whose default the paper gives."""
    return chosen(default, meaning, stated=True, **limits)


def walk(config: Any, prefix: str = "") -> Iterator[tuple[str, Any, dataclasses.Field]]:
    """Each setting's dotted key, value and field."""
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            yield from walk(value, f"{prefix}{field.name}.")
        elif "rule" in field.metadata:  # a user's own settings have none
            yield prefix + field.name, value, field


def replace(config: Any, changes: Mapping[str, Any]) -> Any:
    """A copy of `config` with the values at some dotted keys changed."""
    for key, value in changes.items():
        name, _, rest = key.partition(".")
        inner = replace(getattr(config, name), {rest: value}) if rest else value
        config = dataclasses.replace(config, **{name: inner})
    return config


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dictionaries as one with dotted keys. Tuples become lists, as they do in JSON."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = list(value) if isinstance(value, tuple) else value
    return flat


def differences(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, str]:
    """Where two nested configurations disagree: dotted key to a phrase that says how."""
    there, here = flatten(stored), flatten(asked)
    return {
        key: f"{key} is {there.get(key)!r} there and {here.get(key)!r} here"
        for key in here | there
        if there.get(key) != here.get(key)
    }


def require_multiple(key: str, value: int, of: str, divisor: int) -> None:
    if value % divisor:
        raise InputError(f"{key} ({value}) must be a multiple of {of} ({divisor})")
