"""Create rollout sets of a domain, and search its policy parameters."""
