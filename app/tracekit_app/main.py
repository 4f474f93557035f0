"""The script that Streamlit runs on every interaction. `tracekit dashboard` gives it its settings."""

import json
import sys

from tracekit_app.preparing import prepare_new_runs
from tracekit_app.shell import show

show(**json.loads(sys.argv[1]))
prepare_new_runs()
