"""Ranks, steps, device time and streams."""
