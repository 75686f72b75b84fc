"""What users subclass or pass: components and their fields, worlds, learners, chance and recorders."""
