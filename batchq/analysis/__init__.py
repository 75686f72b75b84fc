"""Functions of a result."""
