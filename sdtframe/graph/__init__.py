"""Typed expressions, and the one interpreter that evaluates them."""
