"""Named plug-ins: the built-in ones, and those that other packages declare as entry points."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from pkgutil import resolve_name

from aewc.core.errors import unknown_name


class Registry[T]:
    """Plug-ins of one kind by name. `built_in` gives "module:attribute", as entry points do."""

    def __init__(self, kind: str, group: str, built_in: Mapping[str, str]) -> None:
        self._kind, self._group, self._built_in = kind, group, built_in

    def __getitem__(self, name: str) -> T:
        if name in self._built_in:
            return resolve_name(self._built_in[name])
        declared = entry_points(group=self._group)
        if name not in declared.names:
            raise unknown_name(self._kind, name, [*self._built_in, *declared.names])
        return declared[name].load()
