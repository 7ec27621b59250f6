"""Array arithmetic that knows nothing of models."""
