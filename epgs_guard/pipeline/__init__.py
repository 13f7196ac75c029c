"""Items → verdicts: batching, and keeping each failure to itself."""
