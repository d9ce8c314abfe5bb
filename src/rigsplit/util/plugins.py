"""Built-in parts and installed ones, found by name and imported only when used."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Generic, TypeVar, cast

from rigsplit.core.errors import InputError, Problem

Part = TypeVar("Part")


class Registry(Generic[Part]):
    def __init__(self, group: str, built_in: Mapping[str, str]) -> None:
        """`built_in` maps names to `module:attribute`; entry points in `rigsplit.GROUP` add to them."""
        self.group = f"rigsplit.{group}"
        self.built_in = built_in
        self._loaded: dict[str, Part] = {}

    @cached_property
    def _installed(self) -> dict[str, str]:
        return {point.name: point.value for point in entry_points(group=self.group)}

    def names(self) -> list[str]:
        return list({**self.built_in, **self._installed})

    def installed_modules(self, names: Iterable[str]) -> list[str]:
        """Return the module of each of these parts that is not built in."""
        own = (name for name in names if name not in self.built_in and name in self._installed)
        return [self._installed[name].partition(":")[0] for name in own]

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in self._installed

    def __getitem__(self, name: str) -> Part:
        if name not in self._loaded:
            if name not in self:
                known = ", ".join(self.names())
                raise InputError(Problem(f"{name!r} is not in {self.group}", fix=f"use one of {known}"))
            try:
                self._loaded[name] = cast(
                    Part, resolve_name(self.built_in.get(name) or self._installed[name])
                )
            except (ImportError, AttributeError) as error:
                raise InputError(f"cannot load {name!r} from {self.group}: {error}") from error
        return self._loaded[name]
