"""Two-dimensional embeddings of states, their quality, and decision points on them."""
