"""The edit that removes kinds of needless work."""

import numpy as np

from tracekit.job.account.needless import HOW_TO_INSPECT, inspected, needless_for
from tracekit.model.columns import Array
from tracekit.replay.cells import scaled_cells
from tracekit.replay.rewrites.configuration import DoesNotApply
from tracekit.replay.simulate import Edit, Replay
from tracekit.summary.needless.waste import KINDS, Why

REMOVABLE = KINDS | {"padding": (Why.PADDING,), "all_padding": KINDS["padding"]}


def without_needless(replay: Replay, words: tuple[str, ...], among: Array) -> Edit:
    kinds = [part.strip().lower().replace("-", "_") for word in words for part in word.split(",")]
    if unknown := [kind for kind in kinds if kind not in REMOVABLE]:
        raise DoesNotApply(f"--remove: `{unknown[0]}` is no kind. Choose among {', '.join(REMOVABLE)}.")
    if not inspected(replay.job):
        raise DoesNotApply(f"--remove needs inspected steps, and these traces have none. {HOW_TO_INSPECT}")
    rows = needless_for(replay.job, *(why for kind in kinds for why in REMOVABLE[kind]))
    share = rows.groupby("cell")["share"].sum().clip(upper=1)
    edit = scaled_cells(replay, share.to_frame(), 1 - share.to_numpy())
    return Edit(np.where(among, edit.factor, 1.0))
