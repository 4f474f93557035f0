"""Communication across ranks: which collectives belong together, and who waits for whom."""
