"""A job for HolisticTraceAnalysis to read, and the mark that silences its warnings."""

import pytest

from tests.support import simulator as sim

JOB = sim.Job(sim.FSDP(ranks=2), steps=3, recording=sim.Recording(gzip=False, decorations=False))

quiet_hta = pytest.mark.filterwarnings("ignore:::hta", "ignore:With pandas 3")
