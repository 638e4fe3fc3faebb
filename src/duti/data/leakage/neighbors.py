"""Approximate nearest neighbors in O(n log n) time, with Faiss."""

import numpy as np
from threadpoolctl import threadpool_limits

from duti.utils.arrays import Floats, Ints

MAX_EXACT_ROWS = 10_000  # up to here, comparing all pairs is as fast as an index
ROWS_PER_CELL = 100
PROBED_CELLS = 4
GRAPH_DEGREE = 16


def find_nearest_neighbors(points: Floats, count: int) -> tuple[Ints, Floats]:
    """Return the `count` nearest other points of each point, and their squared distances.

    Both have shape (points, count), nearest first. A neighbor that was not found has the index -1.

    A large set is divided into cells around a random sample of its points, and a graph over those centers
    finds the cells to search. Cells have a constant size, so only the graph's cost per point grows.
    """
    import faiss

    point_count, dimensions = points.shape
    index: faiss.Index
    if point_count <= MAX_EXACT_ROWS:
        index = faiss.IndexFlatL2(dimensions)
    else:
        centers = np.random.default_rng(0).choice(point_count, point_count // ROWS_PER_CELL, replace=False)
        graph = faiss.IndexHNSWFlat(dimensions, GRAPH_DEGREE)
        with threadpool_limits(1, "openmp"):  # parallel insertion is not deterministic
            graph.add(points[centers])
        index = cells = faiss.IndexIVFFlat(graph, dimensions, len(centers))
        cells.is_trained, cells.nprobe = True, PROBED_CELLS
    index.add(points)
    distances, neighbors = index.search(points, count + 1)
    is_self = neighbors == np.arange(point_count)[:, None]
    is_self[:, -1] |= ~is_self.any(axis=1)
    return neighbors[~is_self].reshape(-1, count), distances[~is_self].reshape(-1, count)
