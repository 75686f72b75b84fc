"""Data structures for a learner's memory. Each is a named tuple of arrays, and its methods give a new one."""
