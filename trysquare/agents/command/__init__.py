"""Any executable as an agent."""
