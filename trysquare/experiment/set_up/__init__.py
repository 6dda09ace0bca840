"""A set-up taken from git: `agent_files`, and the ablation of one of its files."""
