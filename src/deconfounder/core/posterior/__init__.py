"""Posterior draws of a factor model, and whether they can be trusted."""
