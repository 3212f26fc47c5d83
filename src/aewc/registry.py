"""Named plug-ins: the built-in ones, and those that other packages declare as entry points."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Generic, TypeVar

from aewc.errors import unknown_name

T = TypeVar("T")


class Registry(Generic[T]):
    def __init__(self, kind: str, group: str, built_in: Mapping[str, T]) -> None:
        self._kind = kind
        self._group = group
        self._built_in = built_in

    def __getitem__(self, name: str) -> T:
        if name in self._built_in:
            return self._built_in[name]
        declared = entry_points(group=self._group)
        if name not in declared.names:
            raise unknown_name(self._kind, name, [*self._built_in, *declared.names])
        return declared[name].load()
