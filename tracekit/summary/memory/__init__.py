"""A rank's memory: from its inspected steps, or from the allocations in its trace."""
