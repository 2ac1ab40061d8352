"""`HashTranscript` in a kernel, so that a round of a sumcheck needs nothing from the host.

The hash is BLAKE2b, as RFC 7693 defines it. Every block here has 16 lanes of 64 bits. Lane i holds
word i of a message, word i mod 8 of a digest, and column i mod 4 of the hash's 4 x 4 matrix. So the
four columns are mixed at once, and `tl.gather` is a shuffle within the warp.
"""

from collections.abc import Callable
from functools import cache

import triton
import triton.language as tl
from torch import Tensor

from flashkernels._runtime.launch import kernel
from flashkernels.gkr.fields import Field
from flashkernels.gkr.gpu import arithmetic as f

_IV = tl.constexpr((
    0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1,
    0x510E527FADE682D1, 0x9B05688C2B3E6C1F, 0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179,
))  # fmt: skip
# The order in which each round reads the message's words, as hexadecimal digits from the left.
_SIGMA = tl.constexpr((
    0x0123456789ABCDEF, 0xEA489FD61C02B753, 0xB8C052FDAE367194, 0x7931DCBE265A40F8,
    0x905724AFE1BC683D, 0x2C6A0B834D75FE19, 0xC51FED4A0763928B, 0xDB7EC13950F4862A,
    0x6FE9B308C2D714A5, 0xA2847615FB9E3CD0,
))  # fmt: skip
_PARAMETERS = tl.constexpr(0x01010040)  # no key, and a digest of 64 bytes
_ABSORB = tl.constexpr(int.from_bytes(b"absorb", "little"))
_CHALLENGE = tl.constexpr((int.from_bytes(b"challeng", "little"), ord("e")))


def exchange(tape: Tensor, field: Field, message: int, count: int, challenge: int) -> None:
    """Absorb `count` rows from row `message` on, if any, and draw row `challenge`."""
    _launch_for(field)((1, 1), tape=tape, message=message, count=count, challenge=challenge)


@cache
def _launch_for(field: Field) -> Callable[..., None]:
    return hash_chain.fixing(FIELD=f.constants(field), num_warps=1, num_stages=1, maxnreg=None)


@triton.jit
def _looked_up(index, WORDS: tl.constexpr, COUNT: tl.constexpr):
    """WORDS[index], and zero for an index outside them."""
    found = tl.zeros(index.shape, tl.uint64)
    for i in tl.static_range(COUNT):
        found = tl.where(index == i, tl.full((), WORDS[i], tl.uint64), found)
    return found


@triton.jit
def _rotated(x, BITS: tl.constexpr):
    return x >> BITS | x << 64 - BITS


@triton.jit
def _mixed(a, b, c, d, x, y):
    """The function G."""
    a += x + b
    d = _rotated(d ^ a, 32)
    c += d
    b = _rotated(b ^ c, 24)
    a += y + b
    d = _rotated(d ^ a, 16)
    c += d
    return a, _rotated(b ^ c, 63), c, d


@triton.jit
def _from_column(row, STEPS: tl.constexpr):
    """Each lane takes the word that lies so many columns to its right."""
    return tl.gather(row, (tl.arange(0, 16) + STEPS) % 4, 0)


@triton.jit
def _compressed(digest, block, length, is_last):
    """The function F. `length` counts the message's bytes up to the end of this block."""
    lane = tl.arange(0, 16)
    column, orders = lane % 4, _looked_up(lane % 10, _SIGMA, 10)
    a, b = tl.gather(digest, column, 0), tl.gather(digest, column + 4, 0)
    c, d = _looked_up(column, _IV, 8), _looked_up(column + 4, _IV, 8)
    flags = tl.where((column == 2) & is_last, -1, 0).to(tl.int64)
    d ^= tl.where(column == 0, length, flags).to(tl.uint64)
    for turn in range(12):
        # Column j mixes in the words that digits 2 j, 2 j + 1, 2 j + 8 and 2 j + 9 name.
        order = tl.gather(orders, tl.zeros_like(lane) + turn, 0) << (8 * column).to(tl.uint64)
        x = [tl.gather(block, (order >> shift & 15).to(tl.int32), 0) for shift in (60, 56, 28, 24)]
        a, b, c, d = _mixed(a, b, c, d, x[0], x[1])
        # The diagonals become columns. b is the last to be ready, so it is the row that stays.
        a, c, d = _from_column(a, 3), _from_column(c, 1), _from_column(d, 2)
        a, b, c, d = _mixed(a, b, c, d, _from_column(x[2], 3), _from_column(x[3], 3))
        a, c, d = _from_column(a, 1), _from_column(c, 3), _from_column(d, 2)
    return digest ^ tl.where(lane % 8 < 4, a ^ c, b ^ d)


@triton.jit
def _coefficients(elements, index, count, FIELD: tl.constexpr):
    """Those of `count` elements in canonical form, and zero before and after them."""
    sums = tl.load(elements + index, (index >= 0) & (index < 4 * count), 0, volatile=True)
    return f.reduce(sums.to(tl.uint64), FIELD).to(tl.uint64)


@kernel(sizes="message count challenge")
def hash_chain(tape, message, count, challenge, FIELD: tl.constexpr):
    answer(tape, message, count, challenge, FIELD)


@triton.jit
def answer(tape, message, count, challenge, FIELD: tl.constexpr):
    """The tape's first eight words are the transcript's state, with which each message starts."""
    lane = tl.arange(0, 16)
    state = tl.load(tape + lane % 8).to(tl.uint64)
    initial = _looked_up(lane % 8, _IV, 8) ^ tl.where(lane % 8 == 0, _PARAMETERS, 0).to(tl.uint64)
    if count > 0:
        digest, length = initial, 64 + 6 + 16 * count
        for first in range(0, length, 128):
            # The label has 6 bytes, so a later word has 2, 4 and 2 bytes of three coefficients.
            word = first // 8 + lane - 8
            x = [_coefficients(tape + 4 * message, 2 * word + i, count, FIELD) for i in (-2, -1, 0)]
            data = tl.where(word == 0, tl.full((), _ABSORB, tl.uint64), x[0] >> 16 | x[1] << 16)
            block, end = tl.where(word < 0, state, data | x[2] << 48), first + 128
            digest = _compressed(digest, block, tl.minimum(end, length), end >= length)
        state = digest

    block = tl.where(lane < 8, state, _looked_up(lane - 8, _CHALLENGE, 2))
    state = _compressed(initial, block, 64 + 9, True)
    tl.debug_barrier()  # any further warp of the program has read the old state
    tl.store(tape + lane, state.to(tl.int64), lane < 8)
    low, high = [tl.gather(state % FIELD.p, 2 * (lane % 4) + i, 0) for i in (0, 1)]
    drawn = (low + high * FIELD.r_squared) % FIELD.p  # r_squared is 2^64 mod p
    tl.store(tape + 4 * challenge + lane, drawn.to(tl.int64), lane < 4)
