"""What a run is: components, randomness, and the one step that every engine runs."""
