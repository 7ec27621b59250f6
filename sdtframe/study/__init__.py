"""What a user asks of a model: a run, a sample size, a design, the best possible rule."""
