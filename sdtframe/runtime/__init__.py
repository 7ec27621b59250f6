"""Where and when jobs run: the executor, workers, checkpoints and progress. It holds no statistics."""
