"""Models of the outcome, on arrays."""
