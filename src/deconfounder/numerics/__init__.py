"""Pure numerics on arrays. Nothing here knows a column name."""
