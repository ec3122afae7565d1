"""Attaching networks to imported trajectories, for policies without their simulator."""
