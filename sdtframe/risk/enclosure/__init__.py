"""True bounds on risk and regret over boxes of states, for each exact engine."""
