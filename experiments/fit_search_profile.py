"""Race the searches against each other here, and fit the table of `_pairs/search/profiles.py`.

    python -m experiments.fit_search_profile [--device cpu]

It times each search, forced, at many shapes. The planner's formulas give each time as a sum of the
profile's fields, so those are found by non-negative least squares. A CPU is measured on one core.
"""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
import torch
from scipy.optimize import nnls

from experiments.data import fisp, vectors
from experiments.fit_profile import microseconds
from flashkernels import DictionaryMatcher
from flashkernels._pairs.search import plan, trees
from flashkernels._pairs.search.metrics import COARSE_WIDTHS
from flashkernels._pairs.search.plan import Shape
from flashkernels._pairs.search.profiles import Making, Pace, Profile, Search, profile_of
from flashkernels.neighbors import Index

WIDTHS, KS = (16, 128, 768), (1, 10, 64)
_MOST_ENTRIES = {"cuda": 1 << 41, "cpu": 1 << 33}  # of the pairs in one timing

Timing = tuple[Sequence[float], float]  # the amounts of each kind of work, and their microseconds


def fitted(timings: Sequence[Timing]) -> list[float]:
    """The time of each kind of work, with the least relative errors, to three digits."""
    terms = np.array([np.divide(amounts, time) for amounts, time in timings])
    sizes = np.linalg.norm(terms, axis=0)
    return [float(f"{x:.3g}") for x in nnls(terms / sizes, np.ones(len(terms)))[0] / sizes]


def race(width: int, k: int, device: torch.device) -> Iterator[tuple[Shape, dict[Search, float]]]:
    """The searches that need nothing to be made, on clustered vectors."""
    searches = [x.search for x in profile_of(device).paces if x.search != "groups"]
    searches = [x for x in searches if width in COARSE_WIDTHS or x != "8-bit shortlist"]
    for n in (500, 5000, 60_000, 600_000)[: 4 if device.type == "cuda" else 3]:
        points, queries = vectors.load("clusters", n, 65536, width, 0, device)
        matcher = DictionaryMatcher(points, top_k=k, groups=None)
        for m in (1, 128, 4096, 65536):
            if n * m * (width + 16 * k) <= _MOST_ENTRIES[device.type]:
                times: dict[Search, float] = {}
                for search in searches:
                    with plan.forced(search):
                        times[search] = microseconds(partial(matcher.match, queries[:m]))
                yield Shape(n, width, m, k), times


def with_groups(profile: Profile, device: torch.device) -> Profile:
    """On a simulated dictionary, with signals that are noisy atoms."""
    *others, pace = profile.paces
    cells = next(x for x in others if x.search == "cells")  # whose settling the groups share
    generator, makings, matches = torch.Generator(device).manual_seed(0), [], []
    for n, width in [(8192, 8), (65536, 8), (8192, 32), (65536, 32)]:
        atoms = fisp.dictionary(n, width, False).atoms.to(device)
        signals = fisp.noisy_atoms(atoms, 32 * profile.fewest_grouped, 0.05, generator)

        def first_match(groups: int | None, atoms: torch.Tensor = atoms) -> None:
            DictionaryMatcher(atoms, groups=groups).match(atoms[:1])

        with_them, without = (microseconds(partial(first_match, x)) for x in (n, None))
        makings.append(((1, n, n * width), with_them - without))
        matcher = DictionaryMatcher(atoms, groups=n)
        for m in (profile.fewest_grouped, len(signals)):
            amounts = plan.amounts(Shape(n, width, m, 1), pace.fewest_queries)
            time = microseconds(partial(matcher.match, signals[:m]))
            settling = min(np.dot(amounts[3:5], cells[5:7]), time / 2)
            matches.append(([amounts[x] for x in (0, 1, 2, 5, 6)], time - settling))
    call, query, query_entry, pair, pair_entry = fitted(matches)
    pace = Pace(*pace[:2], call, query, query_entry, *cells[5:7], pair, pair_entry, 0)
    return profile._replace(paces=(*others, pace), groups=Making(*fitted(makings)))


def with_tree(profile: Profile, device: torch.device) -> Profile:
    makings, walks, most = [], [], 1 << (20 if device.type == "cuda" else 16)
    for n, width in product((most // 16, most), (2, 12)):
        points = vectors.cloud("uniform", n, width, 0, device)
        make = partial(trees.tree_of, points)
        makings.append(((1, n, n * width), microseconds(make)))
        for m in (1, n // 4):
            search = partial(Index(points).search, torch.rand_like(points[:m]), 10)
            with plan.forced("tree"), plan.recorded() as records:
                time = microseconds(search)
            lanes = max(m, profile.fewest_walks) * float(records[0].lengths.double().mean())
            walks.append(((1, lanes, lanes * width), time))
        if n < most:
            with plan.forced("shortlist"):
                lead = microseconds(search) / time
            print(f"# tree: {lead:.2f} times as fast as the shortlist, at {Shape(n, width, m, 10)}")
    walk, lane, lane_entry = fitted(walks)
    with plan.forced("shortlist"):  # the paces were timed through the matcher, which takes longer
        walk += round(
            profile.paces[0].call - microseconds(partial(Index(points[:99]).search, points[:1], 1))
        )
    return profile._replace(
        tree=Making(*fitted(makings)), walk=walk, lane=lane, lane_entry=lane_entry
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Race the searches, and fit their profile.")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(parser.parse_args().device)
    torch.set_num_threads(1)
    profile, raced = (
        profile_of(device),
        [x for at in product(WIDTHS, KS) for x in race(*at, device)],
    )
    paces = []
    for pace in profile.paces[:-1]:
        own = [(shape, times) for shape, times in raced if pace.search in times]
        timings = [(plan.amounts(x, pace.fewest_queries), times[pace.search]) for x, times in own]
        paces.append(Pace(*pace[:2], *fitted(timings)))
        lead, shape = max((_lead(pace.search, times), shape) for shape, times in own)
        print(f"# {pace.search}: at best {lead:.2f} times as fast as any other, at {shape}")
    profile = profile._replace(paces=(*paces, profile.paces[-1]))
    loss, shape = max(
        (1 / _lead(plan.plan_for(shape, profile, tuple(times)).search, times), shape)
        for shape, times in raced
    )
    print(f"# the plan: at worst {loss:.2f} times as slow as the best search, at {shape}")
    print(with_tree(with_groups(profile, device), device))


def _lead(search: Search, times: dict[Search, float]) -> float:
    return min(time for name, time in times.items() if name != search) / times[search]


if __name__ == "__main__":
    main()
