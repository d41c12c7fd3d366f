"""The one result type."""

from deconfounder.results.result import Result

__all__ = ["Result"]
