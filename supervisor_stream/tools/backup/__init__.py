"""Exporting and importing the state, and going on after some of it was lost."""
