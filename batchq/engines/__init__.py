"""Engines advance a block of runs. They know nothing of learning."""
