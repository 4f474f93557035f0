"""One module per recorder. The failure of one costs only what it records."""
