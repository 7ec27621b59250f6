"""The engine that draws samples."""
