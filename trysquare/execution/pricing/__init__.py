"""The price of what an agent reports no price for."""
