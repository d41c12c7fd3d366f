"""What a result shows, the renderers that draw it, and the files that hold it."""
