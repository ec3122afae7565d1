"""Colours, controls, images and figure templates that the other components share."""
