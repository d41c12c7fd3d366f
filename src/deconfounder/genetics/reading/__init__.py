"""Genotypes and traits, matched by person."""
