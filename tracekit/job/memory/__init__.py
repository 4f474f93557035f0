"""Memory over the whole job, from the ranks' logs. It needs no trace."""
