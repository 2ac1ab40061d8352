"""Arithmetic on columns: its terms, and how its work grows."""

import copy
import operator
import pickle
import random
import sys
import tracemalloc
from functools import reduce
from itertools import accumulate

import numpy as np
import pytest

from flashkernels.gkr.logup import Affine, main, preprocessed
from flashkernels.gkr.logup.interactions import CONSTANT, MAIN, PREPROCESSED

STEPS = {
    "total + column": operator.add,
    "column + total": lambda total, column: column + total,
    "total - 3 * column + 1": lambda total, column: total - 3 * column + 1,
    "column - total": lambda total, column: column - total,
    "-total + column": lambda total, column: -total + column,
}


def test_any_expression_has_the_terms_of_the_same_one_in_vectors():
    rng, width = random.Random(0), 40
    places = [(x, i) for x in (PREPROCESSED, MAIN) for i in range(width)] + [(CONSTANT, 0)]
    *columns, one = np.eye(len(places), dtype=object)
    forms = [column(i) for column in (preprocessed, main) for i in range(width)]
    made = list(zip(forms, columns, strict=True))
    for _ in range(1000):
        (a, x), (b, y), n = rng.choice(made[-3:]), rng.choice(made), rng.randint(-9, 9)
        made.append(
            rng.choice(
                [(a + b, x + y), (b - a, y - x), (n * a, n * x), (-a, -x), (n - a, n * one - x)]
            )
        )
    rng.shuffle(made)
    for form, vector in made:
        expected = Affine(tuple((*at, w) for at, w in zip(places, vector, strict=True) if w))
        assert (form, hash(form)) == (expected, hash(expected))


def lines_run(call):
    count = 0

    def tracer(*_):
        nonlocal count
        count += 1
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        call()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_long_sum_runs_lines_in_proportion_to_its_terms(step):
    few, many = (lines_run(lambda n=n: reduce(step, map(main, range(n))).terms) for n in (100, 800))
    assert many < 10 * few


def test_partial_sums_share_their_terms():
    """Copying a tuple at each addition would run few lines, and still be quadratic."""

    def size(count):
        tracemalloc.start()
        try:
            assert len(list(accumulate(map(main, range(count))))[-1].terms) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert size(3200) < 16 * size(400)


def test_a_part_that_is_used_twice_is_not_walked_twice():
    start = sum(map(main, range(50)))
    doubled = reduce(lambda total, _: total + total, range(200), start)
    assert doubled.terms == tuple((MAIN, i, 2**200) for i in range(50))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_sum_far_longer_than_the_recursion_limit(copied):
    count = 10_000
    total = copied(sum(map(main, range(count))))
    assert vars(total) == {"terms": tuple((MAIN, i, 1) for i in range(count))}
