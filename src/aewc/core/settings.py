"""How settings are declared, checked and read. Flags, TOML keys and docs follow from this."""

import math
import os
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

from aewc.core.errors import InputError, unknown_name


def setting(
    default: Any,
    help: str,
    *,
    min_value: float | None = None,
    max_value: float | None = None,
    changes_result: bool = True,
) -> Any:
    """Declare a field. One that cannot change a run's result is no part of its identity."""
    metadata = {
        "help": help,
        "min_value": min_value,
        "max_value": max_value,
        "changes_result": changes_result,
    }
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen dataclass whose values are checked against their annotations and bounds."""

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if value is None and item.default is None:
                continue
            value = _convert(item.name, value, value_types(type(self))[item.name])
            min_value, max_value = item.metadata["min_value"], item.metadata["max_value"]
            if min_value is not None and value < min_value:
                raise InputError(f"{item.name} must be at least {min_value}, not {value}.")
            if max_value is not None and value > max_value:
                raise InputError(f"{item.name} must be at most {max_value}, not {value}.")
            object.__setattr__(self, item.name, value)

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        for name in values:
            if name not in value_types(cls):
                raise unknown_name("setting", name, value_types(cls))
        return cls(**values)

    def to_mapping(self) -> dict[str, Any]:
        return asdict(self)

    def result_values(self) -> dict[str, Any]:
        """The settings that can change a result, by name."""
        return {
            item.name: getattr(self, item.name)
            for item in fields(self)
            if item.metadata["changes_result"]
        }

    def unused(self) -> dict[str, str]:
        """The settings that have no effect beside the others, each with what it would need."""
        return {}

    def default(self, name: str) -> Any:
        """The value that a setting has when it is not given."""
        return next(item.default for item in fields(self) if item.name == name)


def refuse_unused(given: Collection[str], *users: Settings) -> None:
    """Refuse a given setting that none of `users` acts on, unless it only repeats its default."""
    for name in given:
        if all(name in each.unused() for each in users):
            value, needs = getattr(users[0], name), users[0].unused()[name]
            # `--letter o` alone is meant for another trigger, though "o" is the default.
            hints_at_trigger = needs.startswith("--trigger") and "trigger" not in given
            if value != users[0].default(name) or (hints_at_trigger and value is not None):
                flag = f"--{name.replace('_', '-')}"
                raise InputError(f"{flag} would be ignored: it needs {needs}.")


def _value_types(cls: type) -> dict[str, Any]:
    """Each field's annotation, less `| None`."""
    return {name: _without_none(hint) for name, hint in get_type_hints(cls).items()}


value_types: Callable[[type], dict[str, Any]] = cache(_value_types)


def _without_none(hint: Any) -> Any:
    if get_origin(hint) in (Union, UnionType):
        return next(option for option in get_args(hint) if option is not NoneType)
    return hint


def _convert(name: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(name, item, get_args(kind)[0]) for item in items)
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise unknown_name(name, str(value), get_args(kind))
        return value
    if issubclass(kind, Settings) and isinstance(value, Mapping):
        return kind.from_mapping(value)
    if kind is str and isinstance(value, os.PathLike | int) and not isinstance(value, bool):
        return str(value)
    if kind in (int, float):
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if is_number and math.isfinite(value) and (kind is float or isinstance(value, Integral)):
            return kind(value)
    elif isinstance(value, kind):
        return value
    wanted = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}
    raise InputError(f"{name} must be {wanted.get(kind, 'a table')}, not {value!r}.")


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, "
            "and a path with backslashes needs single ones."
        ) from error


def device_setting() -> Any:
    return setting("auto", "auto, cpu, cuda, cuda:N or mps.", changes_result=False)


def column_setting() -> Any:
    return setting(None, "The prompts' column, by name or by number from 1.")


def seed_setting(help: str) -> Any:
    return setting(0, help, min_value=0, max_value=2**32 - 1)


def precision_setting(of: str = "training") -> Any:
    return setting("auto", f"Arithmetic of {of}; auto takes bfloat16 where the device has it.")
