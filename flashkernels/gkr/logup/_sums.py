"""Sums of terms that are merged only now and then, so that adding n terms takes n steps."""

from collections import Counter
from typing import NamedTuple

Terms = tuple[tuple[int, int, int], ...]  # (source, column, weight), in order


class Sum(NamedTuple):
    """A tree: its own `terms`, plus each of its `parts` times that part's factor."""

    terms: Terms
    parts: tuple[tuple[int, "Sum"], ...]
    steps: int  # the nodes and terms that merging it would visit
    longest: int  # the most terms that one of its nodes has


def of_terms(terms: Terms) -> Sum:
    return Sum(terms, (), 1 + len(terms), len(terms))


def of_parts(*parts: tuple[int, Sum]) -> Sum:
    """Merged once the steps have doubled, so each merge is paid for by the additions before it."""
    steps, longest = 1 + sum(x.steps for _, x in parts), max(x.longest for _, x in parts)
    total = Sum((), parts, steps, longest)
    return of_terms(merged(total)) if steps > 2 * longest else total


def merged(total: Sum) -> Terms:
    """One term for each column, and none of weight 0. The tree may be too deep to recurse on."""
    weights: Counter[tuple[int, int]] = Counter()
    waiting = [(1, total)]
    while waiting:
        scale, node = waiting.pop()
        for source, column, weight in node.terms:
            weights[source, column] += scale * weight
        waiting.extend((scale * factor, part) for factor, part in node.parts)
    return tuple((*key, weight) for key, weight in sorted(weights.items()) if weight)
