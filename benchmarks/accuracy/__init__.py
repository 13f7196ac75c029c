"""Accuracy figures, and the rebuilding of the shipped heads."""
