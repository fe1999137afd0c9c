"""Connected components of an undirected graph."""

import numpy as np

from leakcheck.stats.arrays import Ints


def label_components(node_count: int, left: Ints, right: Ints) -> Ints:
    """Return the component id of each node, where edge `i` joins nodes `left[i]` and `right[i]`.

    Components are numbered in the order of their first nodes. Each round hooks every root to its lowest neighbor, and
    then compresses the paths, as in Shiloach-Vishkin. That takes less time than importing SciPy's sparse graphs.
    """
    parents = np.arange(node_count)
    while len(left):
        np.minimum.at(parents, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(grandparents := parents[parents], parents):
            parents = grandparents
        left, right = parents[left], parents[right]
        is_separate = left != right
        left, right = left[is_separate], right[is_separate]
    component_ids: Ints = (np.cumsum(parents == np.arange(node_count)) - 1)[parents]
    return component_ids
