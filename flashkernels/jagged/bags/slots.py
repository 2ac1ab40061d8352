"""What the kernels are told: where the tables lie, and what a batch holds."""

import json
import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.torch_internals import layout_test
from flashkernels.jagged.bags.config import TABLE_TYPES
from flashkernels.jagged.bags.uploads import require_warmed_up

Integers = NDArray[np.int64]


class Table(NamedTuple):
    name: str
    width: int
    is_mean: bool
    keys: list[str]


def described(tables: Sequence[Table]) -> str:
    """As text, which a torch operator can take and a saved program can hold."""
    return json.dumps(tables)


@cache
def tables_in(description: str) -> list[Table]:
    return [Table(*fields) for fields in json.loads(description)]


class Batch(NamedTuple):
    """The bags of all keys, key after key. Tensors are flat and contiguous."""

    ids: Tensor
    ends: Tensor  # where each bag's ids end. Nothing has checked them
    weights: Tensor | None  # float32, one for each id
    bounds: Tensor | None  # for variable strides: 0, then where each key's bags end
    height: int  # of the output, and for a fixed stride each key's number of bags


class Slots(NamedTuple):
    """Each field has a number for each slot. A kernel gets them as a row, in this order."""

    address: Integers  # of its table
    pitch: Integers  # the entries from one row of that to the next
    rows: Integers
    width: Integers
    column: Integers  # its first, in the output
    is_mean: Integers
    place: Integers  # of its key, among the batch's
    number: Integers  # under which its faults are reported
    table: Integers  # its number
    first_row: Integers  # of that, among the rows of all

    def only(self, chosen: NDArray[np.bool_]) -> "Slots":
        return Slots(*(field[chosen] for field in self))

    def as_rows(self) -> Integers:
        return np.stack(self, 1)


class Shape(NamedTuple):
    """What a GPU kernel is compiled for."""

    columns: int  # that it takes in one step
    alignment: int  # the entries, up to 8, of which every address and width is a multiple

    @staticmethod
    def of_output(slots: Slots) -> "Shape":
        """For the output or its gradient, to which the tables' addresses do not matter."""
        return Shape.of(slots._replace(address=np.zeros_like(slots.address)), torch.float32)

    @staticmethod
    def of(slots: Slots, dtype: torch.dtype) -> "Shape":
        usual = 1 << (int(np.median(slots.width)) - 1).bit_length()
        sizes = np.concatenate([slots.address // dtype.itemsize, slots.width, slots.column])
        return Shape(min(max(usual, 8), 128), math.gcd(8, *np.unique(sizes % 8).tolist()))


class Group(NamedTuple):
    """The slots whose tables have one type, which one launch serves."""

    slots: Tensor  # (slots, fields), on the device
    dtype: torch.dtype
    shape: Shape


class Readers(NamedTuple):
    """Some slots, in the forms in which the listing of their terms needs them."""

    slots: Tensor  # (slots, fields), on the device
    by_key: Integers  # how many read each key, up to the last that any does
    most: int  # of those
    is_even: bool  # whether each of those keys has as many
    has_mean: bool
    total_rows: int

    @staticmethod
    def of(slots: Slots, on_device: Tensor) -> "Readers":
        by_key, total = np.bincount(slots.place), int(slots.first_row[-1] + slots.rows[-1])
        most, has_mean = int(by_key.max()), bool(slots.is_mean.any())
        return Readers(on_device, by_key, most, most == int(by_key.min()), has_mean, total)


class Targets(NamedTuple):
    """Where the sums of each table's runs go. A kernel gets a row for each table, in this order."""

    address: Integers
    pitch: Integers
    first_row: Integers
    rows: Integers
    width: Integers  # or 0, to leave the table out
    first: Integers  # the addresses of an optimiser's state, which lies as the table does
    second: Integers

    @staticmethod
    def of(*fields: Integers) -> "Targets":
        """With no state."""
        return Targets(*fields, 0 * fields[0], 0 * fields[0])  # type: ignore[call-arg]


class Terms(NamedTuple):
    """The lookups of a batch, slot by slot, as `terms.py` uses them. Each tensor has one for each.

    A place with no term has the row `total_rows`, and its other fields may hold anything. The last
    place is always such a one, unless the batch is bad: then its row is -1.
    """

    rows: Tensor  # numbered through all the tables
    tables: Tensor
    sources: Tensor  # the address of the bag's gradient
    scales: Tensor | None  # the id's weight, or its share of a mean
    positions: Tensor | None  # among the batch's ids
    total_rows: int
    gradients: tuple[Tensor, ...]  # which hold the sources


class Runs(NamedTuple):
    rows: Tensor  # sorted
    order: Tensor  # the place of each among the terms
    terms: Terms


class Plan:
    """The slots of some tables, for batches in which their keys have these places."""

    def __init__(self, description: str, tables: Sequence[Tensor], places: Sequence[int]) -> None:
        self.described, self.device = tables_in(description), tables[0].device
        for expected, table in zip(self.described, tables, strict=True):
            _require_usable(expected, table, self.device)
        require_warmed_up(self.device)
        facts = [
            (table.data_ptr(), len(table), x.width, x.is_mean, table.is_contiguous())
            for x, table in zip(self.described, tables, strict=True)
        ]
        address, rows, width, is_mean, is_contiguous = np.array(facts, np.int64).T
        self.tables = Targets.of(address, width, rows.cumsum() - rows, rows, width)
        numbers = np.arange(len(tables)).repeat([len(x.keys) for x in self.described])
        address, width, first_row, rows, *_ = (field[numbers] for field in self.tables)
        self.slots = Slots(
            address, width, rows, width, width.cumsum() - width, is_mean[numbers],
            np.array(places), np.arange(len(numbers)), numbers, first_row,
        )  # fmt: skip
        self.readers = Readers.of(
            self.slots, torch.from_numpy(self.slots.as_rows()).to(self.device)
        )
        self.width, self.is_contiguous = int(width.sum()), bool(is_contiguous.all())

        self.types, self.shape = [x.dtype for x in tables], Shape.of_output(self.slots)
        self.groups = []
        for dtype in dict.fromkeys(self.types):
            own = self.slots.only(self.has_type(dtype)[numbers])
            columns, alignment = Shape.of(own, dtype)
            shape = Shape(columns, min(alignment, self.shape.alignment))
            self.groups.append(Group(torch.from_numpy(own.as_rows()).to(self.device), dtype, shape))

    def has_type(self, dtype: torch.dtype) -> NDArray[np.bool_]:
        """For each table."""
        return np.array([own == dtype for own in self.types])


class _Kept(NamedTuple):
    plan: Plan
    addresses: tuple[Sequence[int], list[int]]  # of the keys in a batch, and of the tables
    layouts: list[list[object]]
    tests: deque[Callable[..., bool]]  # any of which shows faster that the layouts are the same
    watchers: list[object]  # the references that end it


_LAYOUT = (Tensor.numel, Tensor.is_contiguous, attrgetter("dtype"))
_PLANS: dict[tuple[str, int], _Kept] = {}


def plan_for(description: str, tables: Sequence[Tensor], places: Sequence[int]) -> Plan:
    """Kept while the tables stay where they are, since making it takes far longer than a launch.

    It is dropped as soon as any of their memory is freed, so no other tensor can pass for a table.
    """
    name = description, id(tables[0].untyped_storage())
    addresses, kept = (places, list(map(Tensor.data_ptr, tables))), _PLANS.get(name)
    if kept and kept.addresses == addresses and any(test(*tables) for test in tuple(kept.tests)):
        return kept.plan
    layouts = [list(map(fact, tables)) for fact in _LAYOUT]
    if not (kept and kept.addresses == addresses and kept.layouts == layouts):
        plan, drop = Plan(description, tables, places), _PLANS.pop
        watchers = [weakref.ref(x.untyped_storage(), lambda _: drop(name, None)) for x in tables]
        kept = _PLANS[name] = _Kept(plan, addresses, layouts, deque(maxlen=3), [*watchers])
    kept.tests.appendleft(layout_test(tables))
    return kept.plan


def _require_usable(expected: Table, table: Tensor, device: torch.device) -> None:
    name = f"the table {expected.name!r}"
    if table.device != device:
        raise ValueError(f"{name} is on {table.device}, but the first table is on {device}")
    if table.dtype not in TABLE_TYPES.values():
        raise ValueError(f"{name} must be float32, float16 or bfloat16, not {table.dtype}")
    if table.shape[1:] != (expected.width,):
        raise ValueError(f"{name} must be {expected.width} wide, not {tuple(table.shape)}")
    if table.untyped_storage().nbytes() < table.nbytes or (table.numel() and not table.data_ptr()):
        raise ValueError(f"{name} does not hold its own entries, as a sharded or freed one does")
