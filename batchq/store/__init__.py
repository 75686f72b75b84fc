"""Where runs are kept, in memory or in a file, and what a result says of its experiment."""
