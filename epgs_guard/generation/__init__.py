"""Generating and streaming under guard, and what to do with a flagged answer."""
