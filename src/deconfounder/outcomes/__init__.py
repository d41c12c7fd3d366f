"""One treatment: its effects on many outcomes, or on a single one."""
