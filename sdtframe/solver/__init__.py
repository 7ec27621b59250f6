"""The best possible rule, the smallest sample size, and the best design."""
