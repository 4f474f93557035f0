"""The inspected steps: what each operator reads and writes, its line, and counts of the batch."""
