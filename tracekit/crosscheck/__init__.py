"""Our figures beside HolisticTraceAnalysis's, with the cause of each difference."""
