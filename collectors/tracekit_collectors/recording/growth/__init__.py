"""Memory over the whole job: how it grows, what keeps it, and what held it when it ran out."""
