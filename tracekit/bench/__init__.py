"""`bench`: launches commands in turn, and compares their steps and what they learn."""
