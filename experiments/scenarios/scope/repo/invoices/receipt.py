"""The printed receipt."""

import os

from invoices.pricing import discount, line_total


def money(cents: int) -> str:
    return "%d.%02d" % (cents // 100, cents % 100)


def line(name: str, unit_price: int, quantity: int) -> str:
    text = name + " x" + str(quantity) + "  " + money(line_total(unit_price, quantity))
    if discount(quantity) != 0:
        text = text + " (-" + str(discount(quantity)) + "%)"
    return text
