"""Samples that follow their own data: the ends of a forward recursion, and their probabilities."""
