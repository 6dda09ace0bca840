"""A closed sandbox's one way out: it reaches providers and allowed hosts, and holds the real keys."""
