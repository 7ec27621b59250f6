"""Losses that have no features of their own, but whose form gives some. A sum over counts is then tabulated once."""
