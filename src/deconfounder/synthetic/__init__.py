"""Estimators of what treated units in a panel would have shown untreated, on arrays."""
