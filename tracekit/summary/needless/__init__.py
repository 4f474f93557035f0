"""Work that need not be done, as the inspected steps show it. docs/needless-work.md gives the rules."""
