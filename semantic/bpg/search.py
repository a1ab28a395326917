"""Finds the finest QP that fits a budget in few encodes."""

import math
from collections.abc import Callable

from semlink.semantic.bpg.codec import MAX_QP

# The cube root of a picture's size in bytes is close to a straight line in QP, which for most
# pictures would reach zero near this QP.
_VANISHING_QP = 75
# A finer QP sometimes gives fewer bytes, so a miss by this little does not end the search.
_NEAR_BYTES = 2


def finest_fit(size: Callable[[int], int], budget: int, qps: range) -> int | None:
    """The lowest of `qps` found with `size(qp) <= budget`, or None.

    `size` gives the bytes that depend on the picture, without any fixed header. It is called once
    at most for a QP, in an order that depends only on its answers and on the budget.
    """
    sizes: dict[int, int] = {}

    def probe(qp: int) -> int:
        if qp not in sizes:
            sizes[qp] = size(qp)
        return sizes[qp]

    # Close in on neighbours, of which `fits` is within the budget and `misses` is not.
    misses, fits, qp = qps.start - 1, qps.stop, MAX_QP
    while fits - misses > 1:
        if probe(qp) <= budget:
            fits = qp
        else:
            misses = qp
        qp = min(max(_estimate(sizes, misses, fits, budget), misses + 1), fits - 1)

    for qp in range(misses, qps.start - 1, -1):
        if probe(qp) <= budget:
            fits = qp
        elif probe(qp) - budget > _NEAR_BYTES:
            break
    return fits if fits in qps else None


def _estimate(sizes: dict[int, int], misses: int, fits: int, budget: int) -> int:
    """The QP at which the line through the ends of the bracket meets the budget."""
    points = [(qp, math.cbrt(sizes[qp])) for qp in (misses, fits) if qp in sizes]
    (qp_a, root_a), (qp_b, root_b) = [*points, (_VANISHING_QP, 0.0)][:2]
    return round(qp_a + (qp_b - qp_a) * (math.cbrt(budget + 0.5) - root_a) / (root_b - root_a))
