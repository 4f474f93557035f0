"""Which collectives could a step do without?"""

import numpy as np
import pandas as pd

from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.job import Job, once


@once
def redundancy(job: Job) -> pd.DataFrame:
    """Those rows of `collective_costs(job)`, under their index there, with `reason` and `microbatches`."""
    marked = job.gather("redundant")
    first_row = np.cumsum([0, *(len(file.summary.collectives) for file in job.files)])
    rows = collective_costs(job).take(first_row[marked["file"].to_numpy()] + marked["row"].to_numpy())
    return rows.assign(**{name: marked[name].to_numpy() for name in ("reason", "microbatches")})
