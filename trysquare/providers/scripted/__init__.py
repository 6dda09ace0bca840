"""The `scripted` provider: a loopback server that a real agent talks to, at no cost."""
