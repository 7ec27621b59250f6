"""Compares learners on a table, under shifts of the weights on its rows. See docs/compare.md."""
