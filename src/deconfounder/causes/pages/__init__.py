"""The tables, charts and sentences of an analysis of many causes."""
