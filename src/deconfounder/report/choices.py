"""What an analysis chose for the settings that were left to it, and why."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Choice:
    """The ``value`` that a setting was given, and the ``reason``."""

    value: Any
    reason: str


@dataclass(frozen=True, kw_only=True, repr=False)
class Choices:
    """Each automatic choice. It is None if the setting was given, or does not apply."""

    method: Choice | None = None
    model: Choice | None = None  # the family of factor model
    rank: Choice | None = None
    errors: Choice | None = None
    weights: Choice | None = None
    adjustment: Choice | None = None
    inference: Choice | None = None
    strength: Choice | None = None

    def made(self) -> dict[str, Choice]:
        """The choices that were made, by the name of their setting."""
        return {name: choice for name, choice in vars(self).items() if choice}

    def __add__(self, later: "Choices") -> "Choices":
        return replace(self, **later.made())

    def __repr__(self) -> str:
        lines = [f"{name} = {each.value!r}: {each.reason}" for name, each in self.made().items()]
        return "\n".join(lines) or "No automatic choice is on record."
