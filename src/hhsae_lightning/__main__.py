"""python -m hhsae_lightning"""

import sys

from hhsae_lightning.errors import UserError

USAGE = """\
Find, explain and synthesise the kinds of a rare event in a table.

python -m hhsae_lightning ...
  +experiment=ieee_zero_shot [data.root=DIR]                one of the paper's studies
  data=table data.path=FILE data.label=COLUMN               your own table
      [data.positive=VALUE] [data.drop=[A,B]] [data.categorical=[A,B]]
      [data.id=COLUMN] [data.group=COLUMN] [data.time=COLUMN]
      [data.domain=COLUMN data.source=VALUE data.target=VALUE]
      [stages=[probes,discovery,risk,synthesis,report]] [seed=N] [hydra.run.dir=DIR]
  -m ... ablation=full,no_l0 seed=0,1,2 [hydra.sweep.dir=DIR]   a sweep, and its dashboard

  task=inspect data=table data.path=FILE data.label=COLUMN  how the file is read; no training
  task=score   model_dir=DIR input=FILE output=FILE         module, risk and reasons per row
  task=sample  model_dir=DIR rows=N output=FILE             synthetic cases
      [module=ID] [intensity=X] ['atoms={17:2.0}'] [carriers=FILE]
      [input=FILE]                                          turn the knobs on these rows instead
  task=compare runs=DIR [hydra.run.dir=DIR]                 one dashboard of many runs
  task=publish runs=DIR                                     upload them, with a W&B workspace

Config groups:
{groups}

Add --cfg job to see every setting and its value, or --hydra-help for Hydra's own flags.
"""


def usage() -> str:
    from hhsae_lightning.tasks import CONF

    folders = sorted(path for path in CONF.iterdir() if path.is_dir() and path.name != "hydra")
    lines = [f"  {f.name}: {', '.join(sorted(path.stem for path in f.glob('*.yaml')))}" for f in folders]
    return USAGE.replace("{groups}", "\n".join(lines))


def main() -> int:
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(usage())
        return 0
    from hhsae_lightning.tasks.cli import launch

    try:
        return launch()
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
