"""Where a step begins and ends, its parts, and which steps are recorded."""
