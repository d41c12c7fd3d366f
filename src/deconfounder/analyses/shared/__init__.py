"""Steps and sentences that several analyses have in common."""
