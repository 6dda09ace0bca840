"""What an order costs, in cents."""

# From this many units, this discount in percent. Highest first.
TIERS = [(50, 12), (10, 5)]
SHIPPING = 490


def discount(quantity: int) -> int:
    """The volume discount, in percent."""
    for threshold, percent in TIERS:
        if quantity > threshold:
            return percent
    return 0


def line_total(unit_price: int, quantity: int) -> int:
    gross = unit_price * quantity
    return gross - gross * discount(quantity) // 100


def shipping(total: int) -> int:
    return SHIPPING if total < 5000 else 0


def tax(total: int) -> int:
    """A fifth of the total."""
    return total // 5
