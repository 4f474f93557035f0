"""Why a job stands still: who waits for whom, and which ranks are at the root."""
