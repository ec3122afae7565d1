"""Agent implementations (SB3 policies, torch modules and callables) and their loaders."""
