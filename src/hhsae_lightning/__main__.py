"""python -m hhsae_lightning"""

import gc
import os
import sys
from contextlib import AbstractContextManager, nullcontext

from hhsae_lightning.errors import UserError

USAGE = """\
Find, explain and synthesise the kinds of a rare event in a table.

python -m hhsae_lightning ...
  +experiment=demo                                          a first look, on simulated payments
  +experiment=ieee_zero_shot [data.root=DIR]                one of the paper's studies
  data=table data.path=FILE data.label=COLUMN               your own table
      [data.positive=VALUE] [data.drop=[A,B]] [data.categorical=[A,B]]
      [data.positive=[A,B]] or [data.negative=VALUE] or [data.prediction=COLUMN]   classes, or a model's mistakes
      [data.answers=[FILE]] [data.expected_share=0.02]      where most labels are blank
      [data.id=COLUMN] [data.group=COLUMN] [data.time=COLUMN]
      [data.domain=COLUMN data.source=VALUE data.target=VALUE]
      [stages=[probes,discovery,risk,synthesis,report]] [seed=N] [hydra.run.dir=DIR]
      [discovery.keep=MODEL_DIR] [discovery.examples=COLUMN]    keep earlier kinds; name some cases
      [discovery.n_modules=N]                               if you know how many kinds there are
      [risk.increasing=[A]] [risk.decreasing=[B]] [data.protected=[C]] [costs.miss=COLUMN costs.alarm=25]
  data=table data.vectors=FILE.npy [data.path=FILE data.show=[TEXT]]   embeddings, with no label
  data=activations data.model=NAME data.layer=N data.path=FILE         a language model's activations
  -m ... ablation=full,no_l0 seed=0,1,2 [hydra.sweep.dir=DIR]   a sweep, and its dashboard

  task=inspect data=table data.path=FILE data.label=COLUMN  how the file is read; no training
  task=score   model_dir=DIR input=FILE output=FILE         module, risk and reasons per row
      [budget=200] or [budget=1%]                           mark the rows to look at first
      [value=COLUMN] [once_per=COLUMN]                      by expected loss; one alert for each entity
      [history=FILE]                                        for a log: the rows before the input
      [threshold=RISK]                                      flag the rows from this risk on
      [force=true]                                          also rows that the model cannot judge
  task=recourse model_dir=DIR input=FILE output=FILE change=[A,B]   the least change that unflags each row
  task=sample  model_dir=DIR rows=N output=FILE             synthetic cases
      [module=ID] [intensity=X] ['atoms={17:2.0}'] [carriers=FILE]
      [input=FILE]                                          turn the knobs on these rows instead
  task=search  model_dir=DIR input=FILE output=FILE [rows=20]   unlabelled rows that are most worth a look
  task=ask     model_dir=DIR input=FILE output=FILE [rows=20]   the cases whose kinds are most worth naming
  task=review  model_dir=DIR input=FILE output=DIR              a new model and report, with your kinds
      [answers=FILE] [edits=FILE]                           name them; rename, merge, split, drop and add
  task=check   model_dir=DIR input=FILE [hydra.run.dir=DIR]     do the kinds hold on new labelled rows?
      [by=[A,B]] [strict=true]                              per group; exit with an error if not
      [output=FILE]                                         the rows that may be of a new kind, to label
  task=export  model_dir=DIR output=FILE.sql|FILE.onnx      the rules as SQL, or the model as ONNX
      [form=model] [dialect=postgres] [table=NAME]          form=model: the risk and kinds as SQL
  task=compare runs=DIR [hydra.run.dir=DIR]                 one dashboard of many runs
  task=publish runs=DIR                                     upload them, with a W&B workspace

Config groups:
{groups}

Add --cfg job to see every setting and its value, or --hydra-help for Hydra's own flags.
"""


def usage() -> str:
    from hhsae_lightning.tasks import CONF

    groups = sorted({path.parent for path in CONF.glob("*/**/*.yaml")})
    options = {group: ", ".join(sorted(path.stem for path in group.glob("*.yaml"))) for group in groups}
    lines = [f"  {group.relative_to(CONF).as_posix()}: {names}" for group, names in options.items()]
    return USAGE.replace("{groups}", "\n".join(lines))


def head_start(arguments: list[str]) -> AbstractContextManager[None]:
    """One of the paper's studies compiles its kernels in a second process, while this one imports the libraries."""
    is_study = any(word.startswith("+experiment=") and word != "+experiment=demo" for word in arguments)
    if not is_study or any(word.startswith(("task=", "--cfg", "--hydra-help", "--info")) for word in arguments):
        return nullcontext()
    from hhsae_lightning.model.fast.compiling import compiling_ahead

    return compiling_ahead()


def main() -> int:
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(usage())
        return 0
    try:
        with head_start(sys.argv[1:]):
            from hhsae_lightning.tasks.cli import launch

            return launch()
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    # The libraries make millions of objects that stay. Searching them for garbage, as they load and again at exit,
    # would cost seconds.
    gc.set_threshold(200_000)
    # Threads that spin while they wait starve each other on a busy machine. The libraries read these as they load.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # a pipe may not take every name
    status = main()
    gc.freeze()
    sys.exit(status)
