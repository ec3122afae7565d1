"""The experiment that searches for failures, and for the start states that predict them."""
