"""Ids of the built-in environments, for modules that must not import Gymnasium."""

BOAT_ENV_ID = "Boat-v0"
GRIDWORLD_ENV_ID = "Gridworld-v0"
DOMAIN_ENV_IDS = {"wildfire": "Wildfire-v0", "swm": "SWM-v0"}
"""Environment id by domain name."""
