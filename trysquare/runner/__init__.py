"""The launcher: plans a matrix, hands out its jobs, and records what comes back."""
