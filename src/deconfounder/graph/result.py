"""The result of asking a graph which analyses it allows."""

from dataclasses import dataclass, field
from typing import Any

from deconfounder.report.result import NamedTable, Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Identification(Result):
    """Which analyses a graph allows."""

    methods = NamedTable("Each analysis, whether it applies, and why.")
    roles = NamedTable("The part that each node plays.")
    # The arguments of each analysis that applies, the preferred one first.
    applicable: dict[str, dict[str, Any]] = field(default_factory=dict)
    # For each of the others, the nodes that defeat it.
    obstacles: dict[str, list[str]] = field(default_factory=dict)

    @property
    def method(self) -> str | None:
        """The preferred analysis, or None if none applies."""
        return next(iter(self.applicable), None)

    @property
    def arguments(self) -> dict[str, Any]:
        """The columns of each role in the preferred analysis."""
        return dict(next(iter(self.applicable.values()), {}))
