"""The exact engine for finite samples."""
