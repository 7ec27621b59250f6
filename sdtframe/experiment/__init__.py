"""The samples that can occur, and their probabilities in each state."""
