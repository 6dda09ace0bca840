import unittest

from invoices.pricing import line_total
from invoices.receipt import line


class Pricing(unittest.TestCase):
    def test_a_small_order_pays_the_full_price(self):
        self.assertEqual(line_total(250, 4), 1000)

    def test_a_large_order_gets_the_best_tier(self):
        self.assertEqual(line_total(100, 60), 5280)

    def test_the_receipt_shows_two_decimals(self):
        self.assertEqual(line("notebook", 250, 20), "notebook x20  47.50")
