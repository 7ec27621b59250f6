"""Numbers far out in a tail, where floats run out: bounds on their growth, and their leading terms."""
