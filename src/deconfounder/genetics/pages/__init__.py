"""What a result shows: tables, the numbers behind charts, and sentences."""
