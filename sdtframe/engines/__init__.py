"""Expectations over samples: by enumeration, by quadrature or by simulation."""
