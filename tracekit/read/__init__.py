"""Files to traces: discovery, decoding, repair and the cache."""
