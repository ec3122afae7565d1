"""Train, distil, export and study decision-tree policies."""
