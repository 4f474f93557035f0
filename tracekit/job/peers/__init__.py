"""Ranks beside those that do the same work: who is slower, and in what."""
