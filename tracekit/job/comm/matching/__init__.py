"""Which collectives on different ranks are one and the same, and how the ranks' clocks differ."""
