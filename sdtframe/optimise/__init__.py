"""Maxima, minima and integrals over states and parameters."""
