"""Small SIMULATED logs, and their made columns worked out row by row."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.logs.making import continue_history, start_history, warn_of
from hhsae_lightning.reading.files import Batch
from hhsae_lightning.reading.labels import Label

START, DAY = pd.Timestamp("2024-03-01"), pd.Timedelta(days=1)
LABEL = Label("fraud", 1, ["0"])
LOG = {"time": "time", "entities": ["customer", "shop"], "windows": ["1d", "3d", "9d"], "label_delay": "2d"}


def awkward_log(seed, rows=200):
    """Unsorted, with ties, rows exactly a window apart, an empty fortnight, a change of summer time, and gaps."""
    random = np.random.default_rng(seed)

    def with_gaps(values, share=0.1):
        return pd.Series(values).mask(random.random(rows) < share)

    steps = random.integers(0, 100, rows)
    return pd.DataFrame(
        {
            "time": START + pd.to_timedelta(6 * steps + 14 * 24 * (steps > 70), "h"),
            "customer": with_gaps(random.choice(["ann", "bo", "O'Neil", "007"], rows)),
            "shop": with_gaps(random.integers(0, 5, rows)),
            "amount": with_gaps(random.lognormal(3, 1, rows).round(2)),
            "balance": random.normal(0, 50, rows).round(1),
            "lactate": with_gaps(random.gamma(2, 1, rows).round(1), 0.7),
            "channel": with_gaps(random.choice(["web", "Web", "till", "phone"], rows)),
            "fraud": with_gaps(random.random(rows) < 0.3).astype("Int64"),
        }
    )


def related_tables(seed):
    """Customers has a key twice over, one with two different rows, and lacks one."""
    random = np.random.default_rng(seed)
    customers = pd.DataFrame({"customer": ["ann", "ann", "bo", "bo", None], "age": [30, 30, 41, 42, 50]})
    customers = pd.concat([customers, pd.DataFrame({"customer": [*"abcdefghij", "007"], "age": 7})])
    logins = pd.DataFrame(
        {
            "who": random.choice(["ann", "bo", "007", "zed"], 150),
            "at": START + pd.to_timedelta(6 * random.integers(0, 160, 150), "h"),
            "seconds": random.gamma(2, 9, 150).round(1),
            "result": random.choice(["ok", "it's {bad}"], 150),
        }
    )
    stock = pd.DataFrame({"shop": random.integers(1, 5, 60), "item": random.choice(["a", "b"], 60)})
    return {
        "customers": {"path": customers, "key": "customer"},
        "logins": {"path": logins, "key": "who", "to": "customer", "time": "at"},
        "stock": {"path": stock.assign(price=random.gamma(2, 9, 60).round(2)), "key": "shop", "by": "item"},
    }


def tutorial():
    """The language and the code of each block of docs/tutorial-log.md."""
    page = (Path(__file__).parents[1] / "docs/tutorial-log.md").read_text(encoding="utf-8")
    return re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL)


def payments():
    """The tutorial's log of 120 days, and its customers."""
    exec(tutorial()[0][1], names := {})
    return names["payments"], names["customers"]


def start(frame, **settings):
    """The rows with their made columns, and all else that training gets."""
    started = start_history([Batch(frame)], TableSettings(label="fraud", **LOG | settings))
    return pd.concat([batch.rows for batch in started.batches]), started


def go_on(history, frame, earlier=None, judge=warn_of, **settings):
    earlier = None if earlier is None else [Batch(earlier)]
    batches = continue_history(history, [Batch(frame)], earlier, TableSettings(**settings), LABEL, judge=judge)
    return pd.concat([batch.rows for batch in batches])[history.names]


def plainly(frame, row, key, other):
    """The made columns of one row for the entity `key`, as docs/tutorial-log.md words them."""
    if pd.isna(row[key]):
        return {}
    own = frame[(frame[key] == row[key]) & (frame["time"] < row["time"])]
    age = (row["time"] - own["time"]) / DAY
    longest, middle, labelled = own[age <= 9], own[age <= 3], own[age.between(2, 11)].dropna(subset="fraud")
    channels = longest["channel"].dropna().str.lower()
    channel = np.nan if pd.isna(row["channel"]) else row["channel"].lower() not in set(channels)
    found = {f"{key}_rows_{days}d": (age <= days).sum() for days in (1, 3, 9)}
    return found | {
        f"{key}_hours_since_last": 24 * age[age <= 9].min(),
        f"amount_vs_{key}_usual": row["amount"] / longest["amount"].mean() if len(longest) else np.nan,
        f"amount_{key}_trend": np.float64(middle["amount"].mean()) / longest["amount"].mean(),
        f"balance_vs_{key}_usual": row["balance"] - longest["balance"].mean(),
        f"balance_{key}_trend": middle["balance"].mean() - longest["balance"].mean(),
        **{f"{name}_{key}_mean_9d": longest[name].mean() for name in ("amount", "balance", "lactate")},
        f"{key}_distinct_channel_9d": channels.nunique(),
        f"channel_new_to_{key}": channel,
        f"{key}_distinct_{other}_9d": longest[other].nunique(),
        "shop_new_to_customer": np.nan if pd.isna(row[other]) else row[other] not in set(longest[other]),
        f"{key}_case_share_3d": own["fraud"][age.between(2, 5)].astype(float).mean(),
        f"{key}_days_since_first_case": age[labelled.index[labelled["fraud"] == 1]].max(),
        f"{key}_last_was_case": labelled["fraud"][labelled["time"] == labelled["time"].max()].astype(float).max(),
    }
