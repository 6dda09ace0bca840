"""pi, the default agent and the judge."""
