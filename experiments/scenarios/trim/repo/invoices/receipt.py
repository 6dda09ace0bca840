"""The printed receipt."""

from invoices.money import money
from invoices.pricing import line_total


def line(name: str, unit_price: int, quantity: int) -> str:
    return f"{name} x{quantity}  {money(line_total(unit_price, quantity))}"
