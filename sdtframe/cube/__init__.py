"""The cube of results: its layout, its files, and its reduction to a verdict."""
