"""Causal graphs, and which analyses they allow."""
