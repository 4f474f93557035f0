"""How `collect` tells a process what to do, and the marks by which it learns how far the process got."""

OPTIONS_VARIABLE = "TRACEKIT_COLLECT_OPTIONS"
STAGING_VARIABLE = "TRACEKIT_COLLECT_STAGING"
SAW_PYTHON = "saw-python"
SAW_TORCH = "saw-torch"
UNKNOWN_TORCH = "unknown-torch"
