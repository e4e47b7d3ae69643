"""The families by the names that saved files and the command line know them by."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

OPTIONS = ("se", "exposure", "trials", "df")


class Command(NamedTuple):
    """A --family. The `options` give, in order, the arguments of `build` after the values."""

    build: Callable[..., Any]
    options: tuple[str, ...] = ()

    def arguments(self) -> dict[str, inspect.Parameter]:
        """The argument that each option gives."""
        function = self.build.__init__ if isinstance(self.build, type) else self.build  # type: ignore[misc]
        parameters = [
            p for p in inspect.signature(function).parameters.values() if p.name != "self"
        ]
        return dict(zip(self.options, parameters[1:], strict=False))

    def needs(self) -> list[str]:
        return [option for option, each in self.arguments().items() if each.default is each.empty]


SAVED: dict[str, type] = {}
# Without --family, the first one that takes the given options is used.
COMMANDS: dict[str, Command] = {}


def register(family: type, saved_name: str | None, commands: Mapping[str, Command]) -> None:
    """A name is refused if another family has it. A family that is defined again keeps its own."""

    def require_free(name: str, owner: Any) -> None:
        if (owner.__module__, owner.__qualname__) != (family.__module__, family.__qualname__):
            raise ValueError(f"The name {name!r} belongs to {owner.__qualname__}: choose another.")

    for name, command in commands.items():
        if not set(command.options) <= set(OPTIONS):
            raise ValueError(f"command_options must be among {OPTIONS}; got {command.options}.")
        if name in COMMANDS:
            require_free(name, getattr(COMMANDS[name].build, "__self__", COMMANDS[name].build))
    if saved_name is not None:
        require_free(saved_name, SAVED.get(saved_name, family))
        SAVED[saved_name] = family
    COMMANDS.update(commands)
