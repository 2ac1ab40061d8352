"""How much work a cheap first pass leaves, how loose its bound is, and what each cause is worth.

At each point our call is timed as it is, and with each cause of its speed removed in turn. Its row
also has these, where they apply:

    metric_kept_STAGE    the share of the queries that this stage answered
    metric_passed_on     the share that the first stage left to a later one
    metric_visited       the share of the pairs that were visited, counted once for each stage
    metric_scored        the mean number of points that a query scored in float64, and `_most`
    metric_bound         the median query's error bound over its true error, and `_least`
"""

from dataclasses import dataclass

import torch

from experiments.data import vectors, workloads
from experiments.studies import _kde, _matching
from experiments.studies._second_pass import searches, sums
from flashkernels.bench import Case


@dataclass
class Point:
    task: str  # one of `sums.TASKS`, "search" or "match"
    samples: str
    d: int
    h: float  # the bandwidth of a density. SD-KDE takes Silverman's.
    k: int  # the neighbours that a search or a match finds
    without: str  # the causes to remove, one at a time, as in "tree+cheap"
    m: int  # the queries. With 0, those of a density are its samples.
    n: int

    def __post_init__(self) -> None:
        if self.task in sums.TASKS:
            _kde.check_sizes(self.n, self.d)
            causes = list(sums.CAUSES)
            if self.task == "sd_kde":
                self._require_samples("mixture")
            else:
                workloads.check(self.samples, self.d)
        elif self.task in searches.CAUSES:
            _matching.check_sizes(n=self.n, d=self.d, m=self.m, k=self.k)
            causes = list(searches.CAUSES[self.task])
            if self.task == "search":
                real = [name for name, width in vectors.WIDTHS.items() if width == self.d]
                self._require_samples("clusters", *vectors.CLOUDS, *real)
                if self.samples in vectors.CLOUDS and self.m > self.n:
                    raise ValueError("a cloud's queries are its own points: m must be n at most")
            elif self.k == 1:
                self._require_samples("fingerprints")
            else:
                raise ValueError("a match needs k=1")
        else:
            raise ValueError(f"task must be one of {', '.join([*sums.TASKS, *searches.CAUSES])}")
        if not set(self.causes) <= set(causes):
            raise ValueError(f"without must be some of {', '.join(causes)}, joined by +")

    @property
    def causes(self) -> list[str]:
        return self.without.split("+")

    def _require_samples(self, *names: str) -> None:
        if self.samples not in names:
            raise ValueError(f"samples must be {' or '.join(names)}, for this task and d")


def case(point: Point, seed: int, device: torch.device) -> Case:
    family = {"search": searches.search_case, "match": searches.match_case}
    return family.get(point.task, sums.case)(point, seed, device)
