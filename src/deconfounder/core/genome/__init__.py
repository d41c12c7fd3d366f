"""Arithmetic on packed genotypes, and on millions of tests."""
