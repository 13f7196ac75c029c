"""From evidence to risk, kind and threshold."""
