"""The reduce: all summaries of a run, and what follows from them together."""
