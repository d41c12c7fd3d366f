"""Checks of factor models, and the choice of their rank."""
