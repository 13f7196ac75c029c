"""Accuracy on answers with sources, and the fitting of all that is shipped for them."""
