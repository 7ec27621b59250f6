"""From a syntax tree to a checked problem for each design."""
