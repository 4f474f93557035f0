"""Collectives, their overlap with compute, and the ranks' clocks."""
