"""What a line of an order costs, in cents."""

# From this many units, this discount in percent. Highest first.
TIERS = [(50, 12), (10, 5)]


def discount(quantity: int) -> int:
    """The volume discount, in percent."""
    for threshold, percent in TIERS:
        if quantity > threshold:
            return percent
    return 0


def line_total(unit_price: int, quantity: int) -> int:
    gross = unit_price * quantity
    return gross - gross * discount(quantity) // 100
