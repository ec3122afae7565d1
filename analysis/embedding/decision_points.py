"""Decision points (Metz et al., 2023): a graph of merged nearby states and the transitions between them."""

from dataclasses import dataclass

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask

DEFAULT_RADIUS = 0.015
MIN_RADIUS, MAX_RADIUS = 0.005, 0.5
CELLS_PER_RADIUS = 3


@dataclass(frozen=True)
class DecisionGraph:
    """A directed graph whose nodes are groups of nearby states."""

    node_indices: Array
    """The node of each row, or -1 for an excluded row."""
    node_sizes: Array
    edges: Array
    """Shape (edge_count, 2). Pairs of different nodes that contain consecutive steps of an episode."""
    edge_counts: Array
    exit_rows: Array
    """The last row of each episode's first visit to each node, if the episode went on to another."""
    predecessor_nodes: Array
    """For each of `exit_rows`, the node from which the visit was entered, or -1."""

    @property
    def degree_balance(self) -> Array:
        """Out-degree minus in-degree of each node: positive where paths split, negative where they merge.

        It is 0 for sources and sinks. Weighting the edges by step count would give 0 nearly everywhere,
        because inflow equals outflow.
        """
        out_degrees, in_degrees = (
            np.bincount(nodes, minlength=len(self.node_sizes)) for nodes in self.edges.T
        )
        return np.where((out_degrees > 0) & (in_degrees > 0), out_degrees - in_degrees, 0)

    def compute_branching_scores(self) -> Array:
        """Compute n · H(successor | predecessor) in bits for each node, over its n episodes' first visits.

        The score is large where many episodes arrive by one edge and diverge, and 0 for identical episodes.
        """
        nodes, successors = self.node_indices[self.exit_rows], self.node_indices[self.exit_rows + 1]
        entry_keys = nodes * (len(self.node_sizes) + 1) + self.predecessor_nodes + 1
        surprisal = np.log2(
            _count_occurrences(entry_keys)
            / _count_occurrences(entry_keys * len(self.node_sizes) + successors)
        )
        return np.bincount(nodes, surprisal, minlength=len(self.node_sizes))


def build_decision_graph(
    normalised_positions: Array, included_mask: Mask, episode_indices: Array, radius: float
) -> DecisionGraph:
    """Merge nearby states into nodes, and connect the nodes of consecutive steps.

    Args:
        normalised_positions: Shape (n, 2), as fractions of the embedding's width and height. Rows are in time
            order within each episode.
        included_mask: Shape (n,). The rows to include.
        episode_indices: Shape (n,). The episode of each row.
        radius: The merge radius, in the unit of `normalised_positions`.
    """
    included_mask = included_mask & np.isfinite(normalised_positions[:, 0])
    nodes = np.full(len(normalised_positions), -1)
    nodes[included_mask] = merge_states(normalised_positions[included_mask], radius)
    node_count = int(nodes.max()) + 1
    has_next = included_mask[:-1] & included_mask[1:] & (episode_indices[:-1] == episode_indices[1:])
    edge_rows = np.flatnonzero(has_next & (nodes[:-1] != nodes[1:]))
    edge_keys, edge_counts = np.unique(
        nodes[edge_rows] * node_count + nodes[edge_rows + 1], return_counts=True
    )
    first_exits = np.unique(
        episode_indices[edge_rows].astype(np.int64) * node_count + nodes[edge_rows], return_index=True
    )[1]
    segment_ids = np.cumsum(np.append(True, ~has_next))
    previous_edge_rows = edge_rows[first_exits - 1]
    predecessors = np.where(
        (first_exits > 0) & (segment_ids[previous_edge_rows] == segment_ids[edge_rows[first_exits]]),
        nodes[previous_edge_rows],
        -1,
    )
    edges = np.column_stack(np.divmod(edge_keys, max(node_count, 1)))
    return DecisionGraph(
        nodes, np.bincount(nodes[included_mask]), edges, edge_counts, edge_rows[first_exits], predecessors
    )


def merge_states(normalised_positions: Array, radius: float) -> Array:
    """Return the node index of each position, by greedy clustering on a grid.

    The most populated unassigned cell starts a node that takes all unassigned cells within `radius`. This
    limits a node's diameter to about twice `radius`, whereas single linkage would chain a slow path into
    one node.
    """
    # Distant outliers are clipped into the border cells.
    cells = (
        np.floor((np.clip(normalised_positions, -1, 2) + 1) * CELLS_PER_RADIUS / radius).astype(np.int64)
        + CELLS_PER_RADIUS
    )
    grid_size = int(3 * CELLS_PER_RADIUS / radius) + 2 * CELLS_PER_RADIUS + 2
    cell_indices = cells[:, 0] * grid_size + cells[:, 1]
    counts = np.bincount(cell_indices, minlength=grid_size * grid_size)
    offsets = np.arange(-CELLS_PER_RADIUS, CELLS_PER_RADIUS + 1)
    disc_offsets = np.add.outer(offsets * grid_size, offsets)[
        np.hypot.outer(offsets, offsets) <= CELLS_PER_RADIUS
    ]
    node_by_cell, node_count = np.full(grid_size * grid_size, -1), 0
    occupied_cells = np.flatnonzero(counts)
    for cell in occupied_cells[np.argsort(-counts[occupied_cells], kind="stable")].tolist():
        if node_by_cell[cell] < 0:
            nearby_cells = cell + disc_offsets
            node_by_cell[nearby_cells[node_by_cell[nearby_cells] < 0]] = node_count
            node_count += 1
    return np.asarray(node_by_cell[cell_indices])


def _count_occurrences(keys: Array) -> Array:
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse])
