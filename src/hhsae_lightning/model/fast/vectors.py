"""What the numba kernels do to one row: products, the top k, and Adam."""

from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

import numpy as np
from numba import njit, prange

Array = np.ndarray
f32, i32, unsigned = np.float32, np.int32, np.uint64
# Reassociation vectorises the sums. NaNs keep their meaning, so that divergence is seen.
FAST = {"reassoc", "contract", "nsz", "arcp"}
# Only kernels call these, and a wrapper for Python would take longer to compile than the function itself.
INNER: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
allocating = njit(**INNER)
# Counting references to the arrays in every call would take longer than the sums. Inlined, most counts cancel.
serial = njit(fastmath=FAST, forceinline=True, **INNER)
LANES = 256
OCTAVE = 1 << 23  # between the bits of a float32 and those of its double


def entry(function: Callable, parallel: bool) -> Any:
    """Compiled for Python to call, and kept on disk if numba finds a folder that it may write to."""
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ += "_shared" * parallel  # numba's cache goes by the name, and overlooks the options
    kernel = njit(fastmath=FAST, error_model="numpy", parallel=parallel, nogil=True, no_cfunc_wrapper=True)(twin)  # type: ignore[call-overload]
    with suppress(RuntimeError):
        kernel.enable_caching()
    return kernel


class Threaded:
    """A kernel whose last argument is the number of threads. The version for one compiles in half the time."""

    def __init__(self, function: Callable) -> None:
        self.alone, self.shared = entry(function, False), entry(function, True)

    def on(self, threads: int) -> Any:
        return self.alone if threads == 1 else self.shared

    def __call__(self, *arguments: Any) -> None:
        self.on(arguments[-1])(*arguments)


@serial
def total(a: Array) -> np.float32:
    """Compiles sooner than `a.sum()`."""
    result = f32(0)
    for i in range(len(a)):
        result += a[i]
    return result


@serial
def dot(a: Array, b: Array) -> np.float32:
    result = f32(0)
    for i in range(len(a)):
        result += a[i] * b[i]
    return result


@serial
def inner_products(table: Array, rows: Array, out: Array) -> None:
    """Among `rows` of `table`, into `out`. Two by two, since a lone sum waits on its own additions."""
    for p in range(0, len(rows), 2):
        for q in range(0, p + 1, 2):
            p2, q2 = min(p + 1, len(rows) - 1), min(q + 1, len(rows) - 1)
            a, b, c, d = table[rows[p]], table[rows[p2]], table[rows[q]], table[rows[q2]]
            ac = ad = bc = bd = f32(0)
            for i in range(len(a)):
                ac, ad, bc, bd = ac + a[i] * c[i], ad + a[i] * d[i], bc + b[i] * c[i], bd + b[i] * d[i]
            out[p, q], out[p, q2], out[p2, q], out[p2, q2] = ac, ad, bc, bd
            out[q, p], out[q2, p], out[q, p2], out[q2, p2] = ac, ad, bc, bd


@serial
def add_scaled(out: Array, scale: np.float32, row: Array) -> None:
    for i in range(len(out)):
        out[i] += scale * row[i]


@serial
def add_rows(out: Array, scales: Array, table: Array) -> None:
    """`out += scales @ table` for mostly zero `scales`. Four rows at a time, so `out` is written less often."""
    a = b = c = waiting = 0
    for d in range(len(scales)):
        if scales[d] != 0:
            if waiting == 3:
                sa, sb, sc, sd = scales[a], scales[b], scales[c], scales[d]
                ra, rb, rc, rd = table[a], table[b], table[c], table[d]
                for i in range(len(out)):
                    out[i] += sa * ra[i] + sb * rb[i] + sc * rc[i] + sd * rd[i]
            a, b, c, waiting = b, c, d, (waiting + 1) % 4
    for back in range(waiting):
        row = (c, b, a)[back]
        add_scaled(out, scales[row], table[row])


@serial
def rescale(out: Array, scale: np.float32) -> None:
    for i in range(len(out)):
        out[i] *= scale


@serial
def shortlist(bits: Array, k: int, spare: Array) -> np.uint64:
    """List in `spare[2]` the places of the k largest positive `bits` and of few more. Returns the list's length."""
    # Unsigned indices cannot count from the end, so their loops vectorise.
    n, width = unsigned(len(bits)), unsigned(min(LANES, len(bits)))
    peaks, lanes, places = spare[0], spare[1], spare[2]
    peaks[:width], top = 0, i32(0)
    for start in range(unsigned(0), n, width):
        for lane in range(min(width, n - start)):
            peaks[lane] = max(peaks[lane], bits[start + lane])
    for lane in range(width):
        top = max(top, peaks[lane])
    floor, low, high = i32(1), max(top - 8 * OCTAVE, i32(1)), top + 1
    for _ in range(9):  # bisect for a floor that k lanes reach, so that no winner is below it
        middle, reached = i32((low + high) >> 1), i32(0)
        for lane in range(width):
            reached = i32(reached + i32(peaks[lane] >= middle))
        floor, low, high = (middle, middle, high) if reached >= k else (floor, low, middle)
    n_lanes = n_places = unsigned(0)
    for lane in range(width):  # write always and count sometimes: a branch would be mispredicted
        lanes[n_lanes] = lane
        n_lanes += unsigned(peaks[lane] >= floor)
    for lane in lanes[:n_lanes]:
        place = unsigned(lane)
        while place < n:
            places[n_places] = place
            n_places += unsigned(bits[place] >= floor)
            place += width
    return n_places


@serial
def choose(scores: Array, where: Array, spare: Array) -> int:
    """Fill `where` with the places of the largest positive `scores`, and return how many there are.

    Ties go to the lower place. `spare` is int32 working memory, (3, len(scores)) or wider.
    """
    bits, k = scores.view(np.int32), len(where)  # positive floats are ordered as their bits are
    places = spare[2][: shortlist(bits, k, spare)]
    for slot in range(k):
        where[slot] = places[slot] if slot < len(places) else 0
    for place in places[k:]:
        weakest, lowest = -1, (np.int64(bits[place]) << 32) - place
        for slot in range(k):
            key = (np.int64(bits[where[slot]]) << 32) - where[slot]
            if key < lowest:
                weakest, lowest = slot, key
        if weakest >= 0:
            where[weakest] = place
    return min(k, len(places))


@serial
def adam_span(weight: Array, grad: Array, mean: Array, square: Array, rates: Array) -> None:
    step, root_bias, decay, beta1, beta2, eps = rates
    for i in range(len(weight)):
        g = grad[i] + decay * weight[i]
        # The state of an unused unit decays into denormals, which many processors handle slowly.
        g = f32(0) if abs(g) < f32(1e-15) else g
        m = beta1 * mean[i] + (f32(1) - beta1) * g
        v = beta2 * square[i] + (f32(1) - beta2) * g * g
        mean[i], square[i] = f32(0) if abs(m) < f32(1e-25) else m, f32(0) if v < f32(1e-35) else v
        weight[i] -= step * m / (np.sqrt(v) * root_bias + eps)
        grad[i] = 0


@serial
def clamp_row(row: Array) -> None:
    """As `Network.clamp_motifs`."""
    for i in range(len(row)):
        row[i] = f32(0) if row[i] < 0 else row[i]
    if total(row) == 0:
        row[:] = 1


@Threaded
def adam(
    weight: Array, grad: Array, mean: Array, square: Array, unit_rows: bool, nonnegative: bool, rates: Array,
    threads: int,
) -> None:  # fmt: skip
    """Update a 2-D `weight` and clear `grad` in one sweep. Rows may then be clamped at 0, and rescaled to norm 1."""
    for thread in prange(threads):
        t = np.int64(thread)
        for row in range(t * len(weight) // threads, (t + 1) * len(weight) // threads):
            adam_span(weight[row], grad[row], mean[row], square[row], rates)
            if nonnegative:
                clamp_row(weight[row])
            if unit_rows:
                rescale(weight[row], f32(1) / np.sqrt(dot(weight[row], weight[row])))
