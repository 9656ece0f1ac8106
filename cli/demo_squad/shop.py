"""The demo's small project, its backlog, and what its scripted agents do with each task."""

from typing import Any

Step = list[Any]

PRICES, MONEY, CART = "List the prices", "Show amounts as money", "Add a cart"
DISCOUNT, RECEIPT, MANUAL = "Give a discount on large orders", "Print a receipt", "Write the manual"
ANSWER = "From 20.00 up."

FILES = {
    "CHANGES.md": "# Changes\n",
    "test_shop.py": "import doctest, glob, unittest\n\n\nclass Examples(unittest.TestCase):\n    def test_all(self):\n"
    '        for name in glob.glob("*.py"):\n'
    "            self.assertEqual(doctest.testmod(__import__(name[:-3])).failed, 0)\n",
}
BACKLOG = f"""\
- [ ] {PRICES}
- [ ] {MONEY}
- [ ] {DISCOUNT}
- [ ] {CART} (after: {PRICES})
- [ ] {RECEIPT} (after: {CART}, {MONEY})
- [ ] {MANUAL} (after: {DISCOUNT})
"""

_PRICES = 'CENTS = {"tea": 350, "cake": 425}\n'
_MONEY = 'def money(cents):\n    return f"{cents / 100:.2f}"\n'
_DISCOUNT = "def discount(cents):\n    return cents // 10 if cents >= 2000 else 0\n"
_CART = '''from prices import CENTS


def total(cart):
    """
    >>> total({"tea": 2})
    700
    """
    return sum(%s for item, count in cart.items())
'''
_RECEIPT = "from cart import total\nfrom money import money\n\n\ndef receipt(cart):\n    return %s\n"


def script(pace: float) -> dict[str, list[list[Step]]]:
    def turn(seconds: float, words: str, *steps: Step) -> list[Step]:
        return [["think", seconds * pace], *steps, ["say", words]]

    def write(name: str, text: str) -> Step:
        return ["write", name, text]

    resolve = turn(2, "Both entries are kept.", write("CHANGES.md", "# Changes\n- Prices\n- Money\n"))
    approve = turn(1, "VERDICT: approve")
    return {
        PRICES: [
            turn(2, "Prices are in cents.", write("prices.py", _PRICES), write("CHANGES.md", "# Changes\n- Prices\n")),
            resolve,
        ],
        MONEY: [
            turn(4, "Added money().", write("money.py", _MONEY), write("CHANGES.md", "# Changes\n- Money\n")),
            resolve,
        ],
        DISCOUNT: [
            turn(3, "From what amount is an order large?"),
            turn(2, "Orders from 20.00 get a tenth off.", write("discount.py", _DISCOUNT)),
        ],
        CART: [
            turn(3, "Added total().", write("cart.py", _CART % "CENTS[item]")),
            turn(2, "The total now counts quantities.", write("cart.py", _CART % "CENTS[item] * count")),
        ],
        RECEIPT: [
            turn(2, "Added receipt().", write("receipt.py", _RECEIPT % "str(total(cart))")),
            turn(2, "The receipt shows money.", write("receipt.py", _RECEIPT % "money(total(cart))")),
        ],
        MANUAL: [turn(2, "Wrote the manual.", ["run", "git log --oneline"], write("README.md", "# Shop\n"))],
        f"review {RECEIPT}": [turn(1, "It prints cents. Use money().\nVERDICT: changes"), approve],
        "review *": [approve],
    }
