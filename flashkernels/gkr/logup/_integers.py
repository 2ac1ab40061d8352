"""The extension in Python's own integers, for the verifier. It shares nothing with the kernels."""

from collections.abc import Iterable, Sequence
from functools import reduce

from flashkernels.gkr.fields import Field
from flashkernels.gkr.logup.proof import Element

ZERO, ONE = [0, 0, 0, 0], [1, 0, 0, 0]


class Extension:
    def __init__(self, field: Field) -> None:
        self.p, self.w = field.p, field.w

    def add(self, *terms: Element) -> Element:
        return [sum(coefficients) % self.p for coefficients in zip(ZERO, *terms, strict=True)]

    def subtract(self, a: Element, b: Element) -> Element:
        return self.add(a, self.scale(b, -1))

    def scale(self, a: Element, factor: int) -> Element:
        return [x * factor % self.p for x in a]

    def multiply(self, a: Element, b: Element) -> Element:
        (a0, a1, a2, a3), (b0, b1, b2, b3), p, w = a, b, self.p, self.w
        return [
            (a0 * b0 + w * (a1 * b3 + a2 * b2 + a3 * b1)) % p,
            (a0 * b1 + a1 * b0 + w * (a2 * b3 + a3 * b2)) % p,
            (a0 * b2 + a1 * b1 + a2 * b0 + w * a3 * b3) % p,
            (a0 * b3 + a1 * b2 + a2 * b1 + a3 * b0) % p,
        ]

    def divide(self, a: Element, b: Element) -> Element:
        """Multiplying both by two conjugates leaves a divisor in the base field."""
        for signs in ((1, -1, 1, -1), (1, 1, -1, 1)):
            conjugate = [sign * x for sign, x in zip(signs, b, strict=True)]
            a, b = self.multiply(a, conjugate), self.multiply(b, conjugate)
        return self.scale(a, pow(b[0], -1, self.p))

    def between(self, at_zero: Element, at_one: Element, z: Element) -> Element:
        """The line through two values, at z."""
        return self.add(at_zero, self.multiply(z, self.subtract(at_one, at_zero)))

    def evaluate(
        self, values: list[Element], point: Sequence[Element], padding: Element
    ) -> Element:
        """The multilinear extension of a padded list. `point[0]` binds the top bit."""
        for z in reversed(point):
            pairs = zip(values[::2], [*values[1::2], padding], strict=False)
            values = [self.between(even, odd, z) for even, odd in pairs]
        return values[0]

    def rows_below(self, height: int, point: Sequence[Element]) -> Element:
        """The multilinear extension of a column of `height` ones."""
        value = ZERO
        for bit, z in enumerate(reversed(point)):
            value = (
                self.between(ONE, value, z) if height >> bit & 1 else self.between(value, ZERO, z)
            )
        return ONE if height >> len(point) else value

    def add_fractions(self, fractions: Iterable[Sequence[Element]]) -> Sequence[Element]:
        """The sum of some (numerator, denominator), with the product of their denominators."""

        def plus(a: Sequence[Element], b: Sequence[Element]) -> Sequence[Element]:
            numerator = self.add(self.multiply(a[0], b[1]), self.multiply(b[0], a[1]))
            return [numerator, self.multiply(a[1], b[1])]

        return reduce(plus, fractions)
