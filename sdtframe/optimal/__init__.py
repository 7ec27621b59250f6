"""The best possible rule."""
