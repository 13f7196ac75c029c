"""Checking every row of a file."""
