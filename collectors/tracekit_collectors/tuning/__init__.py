"""Applies the settings of `tune` to an unmodified job, and reports where each took effect."""
