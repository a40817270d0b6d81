"""Remembers the attributes that thousands of objects have and hardly any run changes, such as an `initializer`.

Each snapshot compares them with the set-up's, and holds only those that differ.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .kinds import rules_for
from .members import own_dict


class _Preset(NamedTuple):
    """One attribute's value before the first step, with the attributes which that value had itself."""

    value: Any
    attributes: dict[str, Any]

    def matches(self, value: Any) -> bool:
        if value is not self.value:
            return type(value) is str and value == self.value
        now = own_dict(value)
        return now.keys() == self.attributes.keys() and all(now[name] is self.attributes[name] for name in now)


class Presets:
    """The preset attributes of the set-up's objects, by the paths at which the survey met the objects."""

    def __init__(self) -> None:
        self._by_path: dict[str | None, dict[str, _Preset]] = {}

    def add(self, path: str, owner: Any) -> None:
        attributes = own_dict(owner)
        values = {name: attributes.get(name) for name in rules_for(type(owner)).presets}
        self._by_path[path] = {name: _Preset(value, dict(own_dict(value))) for name, value in values.items()}

    def changed(self, path: str | None, owner: Any) -> dict[str, Any]:
        """Return the attributes that the run has replaced or altered, with their present values."""
        attributes = own_dict(owner)
        presets = self._by_path.get(path, {})
        return {name: attributes.get(name) for name in presets if not presets[name].matches(attributes.get(name))}

    def put_back(self, path: str | None, owner: Any, name: str) -> None:
        preset = self._by_path[path][name]
        own_dict(owner)[name] = preset.value
        own_dict(preset.value).clear()
        own_dict(preset.value).update(preset.attributes)
