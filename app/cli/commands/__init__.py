"""The CLI commands, grouped by feature. Each is a thin wrapper around `Workspace`."""
