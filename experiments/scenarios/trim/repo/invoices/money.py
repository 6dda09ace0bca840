"""Cents as people read them."""


def money(cents: int) -> str:
    return "%d.%02d" % (cents // 100, cents % 100)
