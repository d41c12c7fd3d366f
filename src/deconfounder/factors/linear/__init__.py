"""The linear normal factor model: its fit, its posterior and its rank."""
