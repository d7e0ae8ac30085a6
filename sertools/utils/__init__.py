"""General utilities: the cache, code fingerprints, atomic writes and text formatting."""
