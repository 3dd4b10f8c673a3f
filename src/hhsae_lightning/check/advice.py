"""What to do about each failure or warning, with the command that does it."""

import re
import shlex
from dataclasses import dataclass

import pandas as pd

from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.labels import label_key

RETRAIN = "on recent rows, with the settings of the first training. The kinds that remain keep their numbers and names."
# A verdict's `next_step` -> what to do, and which command does it.
STEPS = {
    "retrain": (f"Retrain {RETRAIN}", "retrain"),
    "wait": (f"If cases are still being labelled, wait and check again. Otherwise retrain {RETRAIN}", "retrain"),
    "rule": (f"Stop using the exported rule. For a new one, retrain {RETRAIN}", "retrain"),
    "drop": ("Drop the kind until you retrain, and export the rules again.", "drop"),
    "locate": ("See where it changed, by a column such as the region or the month.", "locate"),
    "label": ("Score the rows, and label some of this kind's to see whether they are still cases.", "score"),
    "candidates": ("Score the rows, and label some that meet a candidate's rule. If they are cases, retrain.", "score"),
}


def command(**settings: object) -> str:
    """For a POSIX shell. A value is quoted for Hydra, and then for the shell. One that is None is left out."""

    def word(key: str, value: str) -> str:
        is_plain = re.fullmatch(r"[\w./-]+", value, re.ASCII)
        return shlex.quote(f"{key}={value}" if is_plain else f'{key}="' + value.replace('"', '\\"') + '"')

    words = [word(key.replace("__", "."), str(value)) for key, value in settings.items() if value is not None]
    return " ".join(["python -m hhsae_lightning", *words])


@dataclass(frozen=True)
class ShellCommands:
    model: Model
    folder: str
    file: str

    def retrain(self, _: int) -> str:
        model, label = self.model, self.model.label
        positive = None if label_key(label.positive) == "1" else label.positive
        roles = {f"data__{role}": getattr(model, role) for role in ("id", "group", "time", "weight")}
        data = {"data__path": self.file, "data__label": label.name, "data__positive": positive, **roles}
        return command(data="table", **data, discovery__keep=self.folder)

    def drop(self, kind: int) -> str:
        edits = f"drop-{kind}.yaml"
        review = command(task="review", model_dir=self.folder, input=self.file, edits=edits, output=f"without-{kind}")
        return f"echo 'drop: [{kind}]' > {edits} && {review}"

    def locate(self, _: int) -> str:
        return command(task="check", model_dir=self.folder, input=self.file) + " 'by=[COLUMN]'"

    def score(self, _: int) -> str:
        return command(task="score", model_dir=self.folder, input=self.file, output="scored.csv")


class PythonCommands:
    def retrain(self, _: int) -> str:
        return 'model.save("earlier"); sklearn.clone(model).set_params(discovery={"keep": "earlier"}).fit(X, y)'

    def drop(self, kind: int) -> str:
        return f"model.review(X, y, drop=[{kind}])"

    def locate(self, _: int) -> str:
        return 'model.check(X, y, by="COLUMN")'

    def score(self, _: int) -> str:
        return "model.explain(X)"


Commands = ShellCommands | PythonCommands


def with_advice(verdicts: pd.DataFrame, commands: Commands) -> pd.DataFrame:
    """`next_step` gives way to `advice` and `command`, which are empty where there is nothing to do."""
    lines = [
        (STEPS[step][0], getattr(commands, STEPS[step][1])(kind)) if step else ("", "")
        for step, kind in zip(verdicts["next_step"], verdicts["module"], strict=True)
    ]
    return verdicts.drop(columns="next_step").join(pd.DataFrame(lines, columns=["advice", "command"]))
