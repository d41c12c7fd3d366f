"""The parts of a result, and their renderers. A renderer draws parts, never analyses."""
