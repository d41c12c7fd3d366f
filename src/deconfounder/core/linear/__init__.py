"""Least squares and generalised linear models, with their errors."""
