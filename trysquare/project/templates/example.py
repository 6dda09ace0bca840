import unittest


class Example(unittest.TestCase):
    def test_addition(self) -> None:
        self.assertEqual(1 + 1, 2)
