"""Where the time of each step went, by cause, owner and line."""
