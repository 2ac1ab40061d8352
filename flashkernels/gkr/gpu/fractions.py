"""LogUp's layers, as `_layers` lays them out. A program takes a block, and a thread a quad."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import kernel
from flashkernels.gkr import _layers
from flashkernels.gkr._layers import Forms, Levels, Weights
from flashkernels.gkr.fields import Field
from flashkernels.gkr.gpu import arithmetic as f
from flashkernels.gkr.gpu.search import last_at_most

GROUP = 32
STEP = 64  # the quads that a program holds at a time

_GROUP, _BLOCK, _QUAD_WORDS = map(tl.constexpr, (GROUP, _layers.BLOCK, _layers.QUAD_WORDS))


def leaves(cells: Tensor, forms: Forms, levels: Levels, field: Field) -> Tensor:
    layer = cells.new_empty(levels.total_groups[0], _layers.QUAD_WORDS, GROUP)
    with on_device_of(cells):
        leaf_forms.launch(
            (levels.total_blocks[0], 2),
            cells=cells, **forms._asdict(), layer=layer, starts=levels.starts, blocks=levels.blocks,
            columns=levels.columns, FIELD=f.constants(field), STEP=STEP, num_warps=STEP // 32,
        )  # fmt: skip
    return layer


def add_pairs(layer: Tensor, levels: Levels, level: int, field: Field) -> Tensor:
    above = layer.new_empty(levels.total_groups[level], _layers.QUAD_WORDS, GROUP)
    with on_device_of(layer):
        pair_sums.launch(
            (levels.total_blocks[level], 1),
            layer=layer, above=above, starts=levels.starts, blocks=levels.blocks,
            columns=levels.columns, level=level,
            FIELD=f.constants(field), STEP=STEP, num_warps=STEP // 32,
        )  # fmt: skip
    return above


def sum_round(
    layer: Tensor,
    levels: Levels,
    level: int,
    challenge: Sequence[int] | None,
    mix: Sequence[int],
    weights: Weights,
    variables: int,
    field: Field,
) -> tuple[Tensor, list[int]]:
    shape = levels.total_groups[level], _layers.QUAD_WORDS, GROUP
    folded = None if challenge is None else layer.new_empty(shape)
    assert weights.sums is not None
    sums = weights.sums[variables]
    (c0, c1, c2, c3), (m0, m1, m2, m3) = challenge or mix, mix
    with on_device_of(layer):
        round_sums.launch(
            (levels.total_blocks[level], 1),
            layer=layer, folded=folded, sums=sums, starts=levels.starts, blocks=levels.blocks,
            column_weights=weights.columns, high=weights.high, low=weights.low,
            columns=levels.columns, level=level, variables=variables,
            high_rows=weights.high.shape[1], c0=c0, c1=c1, c2=c2, c3=c3, m0=m0, m1=m1, m2=m2, m3=m3,
            FIELD=f.constants(field), STEP=STEP, num_warps=STEP // 32,
        )  # fmt: skip
    return layer if folded is None else folded, sums.tolist()


@triton.jit
def _locate(blocks, columns, level):
    """This program's column, and the first quad of its block, counted within that column."""
    own, block = blocks + level * (columns + 1), tl.program_id(0)
    column = last_at_most(own, columns, block)
    return column, (block - tl.load(own + column)) * _BLOCK


@triton.jit
def _column(layer, starts, columns, level, column):
    """Where a column starts, and how many quads it stores."""
    at = starts + level * (columns + 1) + column
    start = tl.load(at)
    return layer + start * (_QUAD_WORDS * _GROUP), (tl.load(at + 1) - start) * _GROUP


@triton.jit
def _at(column, quads):
    """The first word of each of these quads. Its other words follow at steps of a group."""
    return column + quads // _GROUP * (_QUAD_WORDS * _GROUP) + quads % _GROUP


@triton.jit
def _load(at, present, PART: tl.constexpr):
    """Part 2 k of a quad is the numerator of fk, and part 2 k + 1 its denominator."""
    return [tl.load(at + (4 * PART + c) * _GROUP, present, 0).to(tl.uint32) for c in (0, 1, 2, 3)]


@triton.jit
def _store(at, present, PART: tl.constexpr, x):
    for c in tl.static_range(4):
        tl.store(at + (4 * PART + c) * _GROUP, x[c].to(tl.int32), present)


@triton.jit
def _load_two(at, present, PART: tl.constexpr, FIELD: tl.constexpr):
    """That part of an even quad and of the next, in one load. Absent quads are padding."""
    pairs = at.to(tl.pointer_type(tl.uint64))
    both = [tl.load(pairs + (4 * PART + c) * (_GROUP // 2), present, 0) for c in (0, 1, 2, 3)]
    if PART % 2 == 1:
        one = tl.full((), FIELD.one << 32 | FIELD.one, tl.uint64)
        both = [tl.where(present, both[0], one), both[1], both[2], both[3]]
    return [x.to(tl.uint32) for x in both], [(x >> 32).to(tl.uint32) for x in both]


@triton.jit
def _scaled_twice(at, FIELD: tl.constexpr):
    return f.scale(f.scale(f.load_one(at), FIELD.r_squared, FIELD), FIELD.r_squared, FIELD)


@kernel(sizes="columns", unaligned="cells")
def leaf_forms(
    cells, heights, bounds, constants, offsets, weights, layer, starts, blocks, columns,
    FIELD: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """The grid's second axis chooses the numerators or the denominators."""
    column, first = _locate(blocks, columns, 0)
    side = tl.program_id(1)
    target, count = _column(layer, starts, columns, 0, column)
    form, height = 2 * column + side, tl.load(heights + column)
    constant = f.scale(f.load_one(constants + 4 * form), FIELD.r_squared, FIELD)
    limit = tl.full((), FIELD.p << 32, tl.uint64)
    for begin in range(first, tl.minimum(first + _BLOCK, count), STEP):
        rows = 4 * begin + tl.arange(0, 4 * STEP)
        # Each sum is R^2 times its coefficient, and stays below p R.
        sums = [tl.zeros(rows.shape, tl.uint64) + (x.to(tl.uint64) << 32) for x in constant]
        for term in range(tl.load(bounds + form), tl.load(bounds + form + 1)):
            cell = tl.load(cells + tl.load(offsets + term) + rows, rows < height, 0).to(tl.uint32)
            weight = _scaled_twice(weights + 4 * term, FIELD)
            totals = [sums[c] + cell.to(tl.uint64) * weight[c] for c in (0, 1, 2, 3)]
            sums = [tl.minimum(total, total - limit) for total in totals]
        at = _at(target, rows // 4) + (2 * (rows % 4) + side) * (4 * _GROUP)
        padding = (side * FIELD.one).to(tl.uint32)
        values = [
            tl.where(rows < height, f.reduce(sums[c], FIELD), padding * (c == 0))
            for c in (0, 1, 2, 3)
        ]
        _store(at, rows < 4 * count, 0, values)


@triton.jit
def _store_added(at, present, PART: tl.constexpr, n0, d0, n1, d1, FIELD: tl.constexpr):
    _store(at, present, PART, f.plus(f.times(n0, d1, FIELD), f.times(d0, n1, FIELD), FIELD))
    _store(at, present, PART + 1, f.times(d0, d1, FIELD))


@kernel(sizes="columns level")
def pair_sums(
    layer, above, starts, blocks, columns, level, FIELD: tl.constexpr, STEP: tl.constexpr
):
    column, first = _locate(blocks, columns, level)
    source, source_count = _column(layer, starts, columns, level - 1, column)
    target, count = _column(above, starts, columns, level, column)
    for begin in range(first, tl.minimum(first + _BLOCK, count), STEP):
        quads = begin + tl.arange(0, STEP)
        read, is_read = _at(source, 2 * quads), 2 * quads < source_count
        for pair in tl.static_range(2):
            n0, d0, n1, d1 = [_load_two(read, is_read, 4 * pair + k, FIELD) for k in (0, 1, 2, 3)]
            for odd in tl.static_range(2):
                _store_added(
                    _at(target, quads), quads < count, 4 * odd + 2 * pair,
                    n0[odd], d0[odd], n1[odd], d1[odd], FIELD,
                )  # fmt: skip


@triton.jit
def _folded(at, present, PART: tl.constexpr, challenge, FIELD: tl.constexpr):
    """That part of the fold of an even quad, and of the next."""
    lower, upper = _load_two(at, present, PART, FIELD), _load_two(at, present, PART + 4, FIELD)
    steps = [f.times(f.minus(upper[i], lower[i], FIELD), challenge, FIELD) for i in (0, 1)]
    return [f.plus(lower[i], steps[i], FIELD) for i in (0, 1)]


@triton.jit
def _gate(n0, d0, n1, d1, mix, FIELD: tl.constexpr):
    mixed = f.plus(n1, f.times(d1, mix, FIELD), FIELD)
    return f.plus(f.times(n0, d1, FIELD), f.times(mixed, d0, FIELD), FIELD)


@triton.jit
def _add_total(sums, x, factor, FIELD: tl.constexpr):
    """`factor` comes times R, which reducing the block's total takes off."""
    total = f.times([f.reduce(tl.sum(block.to(tl.uint64)), FIELD) for block in x], factor, FIELD)
    for c in tl.static_range(4):
        tl.atomic_add(sums + c, total[c].to(tl.int64), sem="relaxed")


@kernel(sizes="columns level variables high_rows c0 c1 c2 c3 m0 m1 m2 m3")
def round_sums(
    layer, folded, sums, starts, blocks, column_weights, high, low,
    columns, level, variables, high_rows, c0, c1, c2, c3, m0, m1, m2, m3,
    FIELD: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """Folds by the challenge c, if `folded` is given, and adds the round's two sums for the mix m.

    The two elements are arguments, so that a round copies nothing to the device.
    """
    challenge = [tl.cast(x, tl.uint32) for x in (c0, c1, c2, c3)]
    mix = [tl.cast(x, tl.uint32) for x in (m0, m1, m2, m3)]
    column, first = _locate(blocks, columns, level)
    if folded is None:
        target, count = _column(layer, starts, columns, level, column)
    else:
        source, source_count = _column(layer, starts, columns, level - 1, column)
        target, count = _column(folded, starts, columns, level, column)

    zero = tl.zeros((STEP,), tl.uint32)
    constant, leading = [zero, zero, zero, zero], [zero, zero, zero, zero]
    for begin in range(first, tl.minimum(first + _BLOCK, count), STEP):
        quads = begin + tl.arange(0, STEP)
        at, present = _at(target, quads), quads < count
        if folded is None:
            halves = [(_load(at, present, k), _load(at, present, k + 4)) for k in (0, 1, 2, 3)]
        else:
            read, is_read = _at(source, 2 * quads), 2 * quads < source_count
            halves = [_folded(read, is_read, k, challenge, FIELD) for k in (0, 1, 2, 3)]
            for k in tl.static_range(4):
                _store(at, present, k, halves[k][0])
                _store(at, present, k + 4, halves[k][1])

        row = low + variables * (4 * _BLOCK) + quads - first
        weight = [tl.load(row + c * _BLOCK, present, 0).to(tl.uint32) for c in (0, 1, 2, 3)]
        n0, d0, n1, d1 = [half[0] for half in halves]
        value = f.minus(_gate(n0, d0, n1, d1, mix, FIELD), mix, FIELD)
        constant = f.plus(constant, f.times(value, weight, FIELD), FIELD)
        n0, d0, n1, d1 = [f.minus(half[1], half[0], FIELD) for half in halves]
        leading = f.plus(leading, f.times(_gate(n0, d0, n1, d1, mix, FIELD), weight, FIELD), FIELD)

    block_weight = f.load_one(high + 4 * (variables * high_rows + first // _BLOCK))
    factor = f.times(f.load_one(column_weights + 4 * column), block_weight, FIELD)
    factor = f.scale(factor, FIELD.r_squared, FIELD)
    _add_total(sums, constant, factor, FIELD)
    _add_total(sums + 4, leading, factor, FIELD)
