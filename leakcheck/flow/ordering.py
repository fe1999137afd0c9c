"""Orders notebook cells and pipeline stages by their dependencies."""

from collections.abc import Collection, Sequence
from graphlib import TopologicalSorter
from heapq import heappop, heappush


def sort_topologically(predecessors: Sequence[Collection[int]]) -> list[int]:
    """Return the indices of `predecessors` in a topological order that prefers lower ones. Raises `CycleError`."""
    sorter = TopologicalSorter(dict(enumerate(predecessors)))
    sorter.prepare()
    ready_indices: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heappush(ready_indices, index)
        order.append(heappop(ready_indices))
        sorter.done(order[-1])
    return order
