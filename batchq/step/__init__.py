"""One run as a pure function, with its random numbers and its checks."""
