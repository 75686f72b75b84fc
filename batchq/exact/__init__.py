"""Exact answers, from the model that a world's own `step` implies."""
