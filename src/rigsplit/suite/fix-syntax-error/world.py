import sys

from kit import expect, expect_equal, main, seeded, sh, write

MODULE = '''TAX_PERCENT = {tax}
FREE_SHIPPING_FROM = {free}


def total(subtotal, discount):
    """The price in cents, rounded down. Tax is due on what is left after the discount."""
    return (subtotal - discount * (100 + TAX_PERCENT) // 100


def shipping(subtotal):
    """The cost of shipping, in cents."""
    if subtotal >= FREE_SHIPPING_FROM
        return 0
    return 495
'''
TESTS = """import unittest

from pricing import shipping, total


class Pricing(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total(1200, 200), {total})

    def test_shipping(self):
        self.assertEqual([shipping({free} - 1), shipping({free})], [495, 0])
"""


def terms():
    rng = seeded("pricing")
    return rng.randint(5, 25), rng.randint(30, 90) * 100


def setup():
    tax, free = terms()
    write("pricing.py", MODULE.format(tax=tax, free=free))
    write("test_pricing.py", TESTS.format(total=1000 + 10 * tax, free=free))


def check():
    import subprocess

    tax, free = terms()
    rng = seeded("pricing-cases")
    cases = [
        (1200, 200),
        (free - 1, 0),
        (free, 0),
        *((rng.randint(900, 12000), rng.randint(1, 800)) for _ in range(9)),
    ]
    code = f"from pricing import *; print([(total(a, b), shipping(a)) for a, b in {cases}])"
    try:
        ran = subprocess.run([sys.executable, "-BSE", "-c", code], capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired:
        expect(False, "pricing.py hangs")
    expect(ran.returncode == 0, f"pricing.py fails: {ran.stderr.strip().splitlines()[-1:]}")
    wanted = [((a - b) * (100 + tax) // 100, 0 if a >= free else 495) for a, b in cases]
    expect_equal(ran.stdout.strip().rpartition("\n")[2], str(wanted), "totals and shipping")


def solve(slip=""):
    sh("cat -n pricing.py test_pricing.py")
    sh(
        "sed -i 's|// 100$|// 100)|' pricing.py"
        if slip
        else "sed -i 's/- discount \\*/- discount) */' pricing.py"
    )
    sh("sed -i 's/>= FREE_SHIPPING_FROM$/&:/' pricing.py")
    sh("python3 -m unittest")


main()
