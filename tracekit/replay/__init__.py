"""The dependency graph of a run, simulated again with changes."""
