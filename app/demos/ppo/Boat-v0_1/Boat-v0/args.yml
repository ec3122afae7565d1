algo: ppo
env: Boat-v0
env_kwargs: {}
