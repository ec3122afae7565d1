"""Layouts and callbacks that several pages share."""
