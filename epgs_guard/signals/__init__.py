"""What is measured of an answer, and the features that heads weigh.

A module here that defines `SIGNAL` is a signal. Nothing else has to know of it.
"""
