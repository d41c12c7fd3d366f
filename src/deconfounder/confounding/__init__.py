"""What a hidden confounder could do to an estimate."""
