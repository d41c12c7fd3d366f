"""The arithmetic of fitting factor models."""
