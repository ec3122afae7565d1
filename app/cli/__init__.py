"""The `rlvisitor` command-line interface."""
