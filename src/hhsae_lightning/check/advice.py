"""What to do about each failure or warning, with the command that does it."""

import pandas as pd

# A verdict's `next_step` -> what to do, and which command does it.
STEPS = {
    "retrain": ("Retrain on recent rows. The kinds that remain keep their numbers and names.", "retrain"),
    "wait": ("If cases are still being labelled, wait and check again. Otherwise retrain on recent rows.", "retrain"),
    "rule": ("Stop using the exported rule. For a new one, retrain on recent rows.", "retrain"),
    "drop": ("Drop the kind until you retrain, and export the rules again.", "drop"),
    "locate": ("See where it changed, by a column such as the region or the month.", "locate"),
    "label": ("Score the rows, and label some of this kind's to see whether they are still cases.", "score"),
    "candidates": ("Score the rows, and label some that meet a candidate's rule. If they are cases, retrain.", "score"),
}


class Commands:
    """In Python. Each method takes the number of the kind that the advice is about."""

    def retrain(self, _: int) -> str:
        return 'model.save("earlier"); sklearn.clone(model).set_params(discovery={"keep": "earlier"}).fit(X, y)'

    def drop(self, kind: int) -> str:
        return f"model.review(X, y, drop=[{kind}])"

    def locate(self, _: int) -> str:
        return 'model.check(X, y, by="COLUMN")'

    def score(self, _: int) -> str:
        return "model.explain(X)"


def with_advice(verdicts: pd.DataFrame, commands: Commands) -> pd.DataFrame:
    """`next_step` gives way to `advice` and `command`, which are empty where there is nothing to do."""
    lines = [
        (STEPS[step][0], getattr(commands, STEPS[step][1])(kind)) if step else ("", "")
        for step, kind in zip(verdicts["next_step"], verdicts["module"], strict=True)
    ]
    return verdicts.drop(columns="next_step").join(pd.DataFrame(lines, columns=["advice", "command"]))
