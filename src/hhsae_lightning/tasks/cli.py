"""Hydra's side of the command line: check every job before the first starts, launch, and give an exit status."""

import argparse
import itertools
import math
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import hydra
import pandas as pd
from hydra import compose, initialize_config_dir
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException, ValidationError

from hhsae_lightning.errors import UserError, listing, suggestion
from hhsae_lightning.storage import runs
from hhsae_lightning.tasks import CONF, terminal
from hhsae_lightning.tasks.arguments import as_typed
from hhsae_lightning.tasks.config import TASKS, Config, ignored_settings, register, to_config
from hhsae_lightning.tasks.fingerprints import files_fingerprint
from hhsae_lightning.tasks.job import Job, check_overwrites
from hhsae_lightning.text.encoder import use_accelerator
from hhsae_lightning.threads import set_threads
from hhsae_lightning.writing import naming

QUOTING = "Put a value with commas, spaces or symbols in two kinds of quotes: 'data.positive=\"<30\"'."
MOST_CHECKED = 200
GROUPS = sorted({path.parent.relative_to(CONF).as_posix() for path in CONF.glob("*/**/*.yaml")})


@dataclass(frozen=True)
class Plan:
    task: str
    multirun: bool
    trains_here: bool  # in this process, and not in a launcher's
    swept: list[str]
    sweep_dir: Path
    continues: bool  # a search with a store, whose earlier trials still count
    warnings: list[str]


def parse(arguments: list[str]) -> list[Override]:
    parser, overrides = OverridesParser.create(), []
    for argument in arguments:
        try:
            overrides.append(parser.parse_overrides([argument])[0])
        except HydraException:
            raise UserError(f"Cannot parse {argument!r}. Settings look like key=value. {QUOTING}") from None
    return overrides


def flat_settings(arguments: list[str]) -> dict[str, object]:
    """Every key and its default, under the config groups that `arguments` choose."""
    chosen = [argument for argument in arguments if argument.split("=")[0].lstrip("+") in (*GROUPS, "hydra.searchpath")]
    return pd.json_normalize(OmegaConf.to_container(compose("config", chosen))).iloc[0].to_dict()


def as_list(error: ValidationError, arguments: list[str]) -> str | None:
    """Advice for `by=Sex`, where the setting is a list."""
    key, settings = str(error.full_key), flat_settings(arguments)
    value = dict(argument.partition("=")[::2] for argument in arguments).get(key)
    if isinstance(settings.get(key), list) and value and not value.startswith("["):
        return f"{key} takes a list, even of one: write '{key}=[{value}]'."
    return None


def reword(error: Exception, arguments: list[str]) -> str:
    """Hydra's complaint, with the near match."""
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        options = [name for name in error.options if not name.endswith("_schema")]
        return f"There is no {group}={option}.{suggestion(option, options)} Choose from {listing(options, 20)}."
    if unknown := re.search(r"Could not override '([^']+)'", text):
        if unknown[1] == "experiment":
            return "An experiment is added with a plus: +experiment=NAME."
        near = suggestion(unknown[1], [*flat_settings(arguments), *GROUPS])
        return f"There is no setting {unknown[1]!r}.{near} --cfg job lists them."
    if isinstance(error.__cause__, ValidationError) and (hint := as_list(error.__cause__, arguments)):
        return hint
    causes = [str(part).splitlines()[0] for part in (error, error.__cause__) if part is not None]
    return ": ".join(causes)


def compose_job(arguments: list[str]) -> tuple[Config, DictConfig]:
    try:
        tree = compose("config", arguments, return_hydra_config=True)
        tree.hydra.runtime.output_dir = "."  # for settings such as ${hydra:runtime.output_dir}/checkpoints
        HydraConfig.instance().set_config(tree)
        return to_config(tree), tree.hydra
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(reword(error, arguments)) from None
    finally:
        HydraConfig.instance().cfg = None


def check_launcher(config: Config, hydra: DictConfig) -> None:
    launcher = hydra.runtime.choices["hydra/launcher"]
    if config.trainer.processes > 1 and launcher in ("joblib", "submitit_local"):
        raise UserError(
            f"trainer=ddp starts its own processes, which crashes under hydra/launcher={launcher}. "
            "Use the default launcher or submitit_slurm, or trainer=cpu or gpu."
        )
    if config.trainer.processes > 1 and launcher == "submitit_slurm":
        wanted = {"tasks_per_node": config.trainer.devices, "nodes": config.trainer.nodes}
        if wrong := [f"hydra.launcher.{key}={n}" for key, n in wanted.items() if hydra.launcher[key] != n]:
            raise UserError(f"Under Slurm each DDP process is a task, on one node too. Add {' '.join(wrong)}.")


def alternatives(override: Override) -> list[str]:
    """The arguments that one override stands for. A sweeper draws from an interval, so its ends stand in here."""
    if override.is_interval_sweep():
        values = [override.value().start, override.value().end]  # type: ignore[union-attr]
    elif override.is_sweep_override():
        values = list(override.sweep_string_iterator())
    else:
        return [str(override.input_line)]
    return [f"{override.get_key_element()}={value}" for value in values]


def preflight(arguments: list[str], multirun: bool) -> Plan:
    multirun = multirun or "hydra.mode=MULTIRUN" in arguments
    with initialize_config_dir(str(CONF), version_base="1.3"), warnings.catch_warnings(action="ignore"):
        overrides = parse(arguments)
        sweeps = [override for override in overrides if override.is_sweep_override()]
        if sweeps and not multirun:
            raise UserError(f"{sweeps[0].input_line} lists several values. Add -m to sweep over them. {QUOTING}")
        # As in Hydra, a key that is given twice takes its later value.
        grid = list({override.get_key_element(): alternatives(override) for override in overrides}.values())
        keys, ignored = [override.key_or_group for override in overrides], []
        every = math.prod(map(len, grid)) // MOST_CHECKED + 1
        for job in itertools.islice(itertools.product(*grid), 0, None, every):
            config, hydra = compose_job(list(job))
            if multirun:
                check_launcher(config, hydra)
            ignored.append(ignored_settings(config.task, keys, config.wants))
        multirun = multirun or hydra.mode == RunMode.MULTIRUN
        return Plan(
            config.task,
            multirun,
            trains_here=config.task == "run" and not (multirun and hydra.runtime.choices["hydra/launcher"] != "basic"),
            swept=[override.key_or_group for override in sweeps] + list(hydra.sweeper.get("params") or {}),
            sweep_dir=Path(hydra.sweep.dir).resolve(),
            continues=hydra.sweeper.get("storage") is not None,
            warnings=[warning for warning in ignored[0] if all(warning in others for others in ignored)],
        )


def read_job(tree: DictConfig) -> Job:
    settings = HydraConfig.get()
    overrides = [override for override in settings.overrides.task if not override.startswith("swept=")]
    sweep = Path(settings.sweep.dir).absolute() if settings.mode == RunMode.MULTIRUN else None
    records = {"config": tree, "hydra": {"hydra": settings}, "overrides": overrides}
    files = {f".hydra/{name}.yaml": OmegaConf.to_yaml(record) for name, record in records.items()}
    folder = Path(settings.runtime.output_dir)
    config = to_config(tree)
    stamp = files_fingerprint(config) if sweep and config.task == "run" else None
    return Job(config, folder, overrides, dict(settings.runtime.choices), sweep, files, stamp)


def run_job(tree: DictConfig) -> float | None:
    """One job. A training run returns its objective, and any other task its exit status."""
    job = read_job(tree)
    task = job.config.task
    if job.files_fingerprint and job.files_fingerprint == runs.earlier_results(job.folder).get("files_fingerprint"):
        return job.objective(job.skip())
    set_threads(job.config.threads)
    use_accelerator(job.config.trainer.accelerator)
    try:
        check_overwrites(job.config, job.folder)
        with runs.claim(job.folder) if task == "check" else nullcontext(), naming(job.folder):
            main = resolve_name(f"hhsae_lightning.tasks.{TASKS[task].entry}")
            with terminal.plain_data_warnings():
                outcome = main(job)
    except (UserError, OSError) as error:
        if job.sweep is not None:
            raise
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None  # Hydra would add a line of its own to any other exception
    if task != "run" and outcome:
        raise SystemExit(outcome) if job.sweep is None else UserError(f"Job {job.name} ended with status {outcome}.")
    return outcome


@contextmanager
def tidy_on_sigterm() -> Iterator[None]:
    """Unwind, so that scratch files and worker processes go too. Training has its own handler, which saves first."""
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def read_flags() -> tuple[argparse.Namespace, bool]:
    """The flags that matter here, and whether one of Hydra's other modes or main configs is asked for."""
    parser = argparse.ArgumentParser("python -m hhsae_lightning", add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--run", "-r", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--cfg", "-c", "--config-path", "-cp", "--config-name", "-cn", dest="other")
    flags, unknown = parser.parse_known_intermixed_args()
    return flags, bool(unknown or flags.other)


def may_name_a_domain(overrides: list[str]) -> bool:
    keys = {override.partition("=")[0].lstrip("+") for override in overrides if override != "data=table"}
    return bool(keys & {"data", "experiment", "hydra.searchpath"})


def launch() -> int:
    """Run what `sys.argv` asks for, and return the exit status."""
    try:
        return dispatch()
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 1


def dispatch() -> int:
    flags, left_to_hydra = read_flags()
    keys = register(every_domain=left_to_hydra or bool(flags.config_dir) or may_name_a_domain(flags.overrides))
    multirun = flags.multirun or "hydra.mode=MULTIRUN" in flags.overrides
    typed = {override: as_typed(override, keys, multirun) for override in flags.overrides}
    flags.overrides = [typed[override] for override in flags.overrides]
    sys.argv[1:] = [typed.get(argument, argument) for argument in sys.argv[1:]]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come up to `__main__`, which words them
    entry = hydra.main(str(CONF), "config", version_base="1.3")(run_job)
    if left_to_hydra:
        entry()
        return 0
    folder = flags.config_dir and str(Path(flags.config_dir).absolute())
    if folder and not Path(folder).is_dir():
        raise UserError(f"--config-dir {flags.config_dir} is not a folder.")
    plan = preflight(flags.overrides + ([f"hydra.searchpath=[{folder!r}]"] if folder else []), flags.multirun)
    for warning in plan.warnings:
        terminal.warn(warning)
    sys.argv[1:] = [*(["--config-dir", folder] if folder else []), *["-m"] * plan.multirun, *flags.overrides]
    with nullcontext() if plan.trains_here else tidy_on_sigterm():
        if not plan.multirun or plan.task != "run":
            entry()
            return 0

        from hhsae_lightning.tasks.compare import run_sweep

        sys.argv += [f"swept={plan.swept!r}", f"hydra.sweep.dir={str(plan.sweep_dir)!r}"]
        return run_sweep(entry, plan.sweep_dir, plan.continues)
