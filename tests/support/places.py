"""Where the tests' input lies."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "sample_traces"
ODD = ROOT / "tests" / "read" / "odd"
CORPUS = ROOT.parent / "shared" / "corpus"

needs_corpus = pytest.mark.skipif(not CORPUS.exists(), reason="needs the public traces")
