"""The fused engine: the step's jaxpr, evaluated with LLVM vectors in place of numbers, one lane for each run."""
