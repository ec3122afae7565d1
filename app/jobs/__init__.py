"""The dashboard's background jobs: a shared queue, supervisors and worker processes."""
