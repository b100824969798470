"""YAML in, a checked and compiled policy out."""
