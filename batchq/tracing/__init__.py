"""Tools for jaxprs: rewriting them, reproducible arithmetic, and digests."""
