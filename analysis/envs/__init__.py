"""Environment construction, observation preprocessing and the rollout loop."""
