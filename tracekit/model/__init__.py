"""The trace as columns, and the arithmetic that every analysis shares."""
