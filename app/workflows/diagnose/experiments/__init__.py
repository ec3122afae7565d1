"""The experiments. Each is a module, or a package with a module `experiment`, that has `run_experiment`."""
