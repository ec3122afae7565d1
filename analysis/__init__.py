"""RL analysis methods as functions on arrays, independent of Dash and of the workspace."""
