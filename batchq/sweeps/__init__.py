"""From a grid to a Dataset: grid -> blocks of runs -> threads -> result."""
