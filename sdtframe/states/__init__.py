"""The set of states: its constraints, grids and priors."""
