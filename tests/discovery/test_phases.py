"""Clusters that are phases of the same episodes are one kind. The log is SIMULATED."""

import numpy as np
import pandas as pd

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.discovery.phases import join_phases


def test_phases_are_joined_but_kinds_that_take_turns_or_strike_apart_are_not():
    pump, hour = np.divmod(np.random.default_rng(0).permutation(30 * 60), 60)
    step = (hour + pump) % 60
    frame = pd.DataFrame({"pump": pump, "hour": hour, "heat": step % 7, "failing": step < 8})
    data = TableDataModule(frame=frame, label="failing", time="hour", entities=["pump"]).prepare()
    rows = np.flatnonzero(step < 8)
    truth = np.select([pump < 10, pump < 20], [step >= 3, 2 + (step % 4 % 3 == 0)], 4)[rows]
    joined = join_phases(truth, Part(data.table, rows, data.preprocessor))
    assert len(set(joined[truth < 2])) == 1 and (joined == truth)[truth >= 2].all()
