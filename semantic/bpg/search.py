"""Finds the finest QP that fits a budget in few encodes."""

from collections.abc import Callable

from semlink.semantic.bpg.codec import QPS

# The cube root of a picture's size in bytes is close to a straight line in QP, which for most
# pictures would reach zero near this QP.
_POWER = 1 / 3
_VANISHING_QP = 75
# A finer QP sometimes gives fewer bytes, so a miss by this little does not end the search. The
# search looks harder before it gives a picture up.
_NEAR_BYTES = 2
_NEAR_BYTES_IF_NONE_FITS = 6


def finest_fit(size: Callable[[int], int], budget: int) -> int | None:
    """The lowest QP found with `size(qp) <= budget`, or None.

    `size` gives the bytes that depend on the picture, without any fixed header. It is called once
    at most for a QP, in an order that depends only on its answers and on the budget.
    """
    sizes: dict[int, int] = {}

    def probe(qp: int) -> int:
        if qp not in sizes:
            sizes[qp] = size(qp)
        return sizes[qp]

    # Close in on neighbours, of which `fits` is within the budget and `misses` is not.
    misses, fits, qp = QPS.start - 1, QPS.stop, QPS[-1]
    while fits - misses > 1:
        if probe(qp) <= budget:
            fits = qp
        else:
            misses = qp
        qp = min(max(_estimate(sizes, misses, fits, budget), misses + 1), fits - 1)

    for qp in range(misses, QPS.start - 1, -1):
        if probe(qp) <= budget:
            fits = qp
        elif probe(qp) - budget > (_NEAR_BYTES if fits in QPS else _NEAR_BYTES_IF_NONE_FITS):
            break
    return fits if fits in QPS else None


def _estimate(sizes: dict[int, int], misses: int, fits: int, budget: int) -> int:
    """The QP at which the line through the ends of the bracket meets the budget."""
    points = [(qp, sizes[qp] ** _POWER) for qp in (misses, fits) if qp in sizes]
    (qp_a, root_a), (qp_b, root_b) = [*points, (_VANISHING_QP, 0.0)][:2]
    return round(qp_a + (qp_b - qp_a) * ((budget + 0.5) ** _POWER - root_a) / (root_b - root_a))
