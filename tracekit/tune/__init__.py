"""`tracekit tune`: tries the settings that findings name on the unmodified job, and keeps those that win."""
