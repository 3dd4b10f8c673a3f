"""Compose and check every job of a command before the first one starts."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from hydra import compose, initialize_config_dir
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from hhsae_lightning.errors import UserError, listing, suggestion
from hhsae_lightning.tasks import CONF
from hhsae_lightning.tasks.config import Config, to_config

QUOTING = "Put a value with commas, spaces or symbols in two kinds of quotes: 'data.positive=\"<30\"'."
MOST_CHECKED = 200


@dataclass(frozen=True)
class Plan:
    task: str
    swept: list[str]
    sweep_dir: Path


def parse(arguments: list[str]) -> list[Override]:
    parser, overrides = OverridesParser.create(), []
    for argument in arguments:
        try:
            overrides.append(parser.parse_overrides([argument])[0])
        except HydraException:
            raise UserError(f"Cannot parse {argument!r}. Settings look like key=value. {QUOTING}") from None
    return overrides


def known_keys(arguments: list[str]) -> list[str]:
    groups = sorted(path.name for path in CONF.iterdir() if path.is_dir())
    chosen = [argument for argument in arguments if argument.split("=")[0].lstrip("+") in (*groups, "hydra.searchpath")]
    return [*pd.json_normalize(OmegaConf.to_container(compose("config", chosen))), *groups]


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
        return (
            f"There is no setting {unknown[1]!r}.{suggestion(unknown[1], known_keys(arguments))} --cfg job lists them."
        )
    causes = [str(part).splitlines()[0] for part in (error, error.__cause__) if part is not None]
    return ": ".join(causes)


def compose_job(arguments: list[str]) -> tuple[Config, DictConfig]:
    try:
        tree = compose("config", arguments, return_hydra_config=True)
        hydra = tree.hydra.copy()
        with open_dict(tree):
            del tree["hydra"]
        return to_config(tree), hydra
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(reword(error, arguments)) from None


def check_launcher(config: Config, hydra: DictConfig) -> None:
    launcher = hydra.runtime.choices["hydra/launcher"]
    if config.trainer.processes > 1 and launcher in ("joblib", "submitit_local"):
        raise UserError(
            f"trainer=ddp starts its own processes, which crashes under hydra/launcher={launcher}. "
            "Use the default launcher or submitit_slurm, or trainer=cpu or gpu."
        )


def preflight(arguments: list[str], multirun: bool) -> Plan:
    overrides = parse(arguments)
    sweeps = [override for override in overrides if override.is_sweep_override()]
    if sweeps and not multirun:
        raise UserError(f"{sweeps[0].input_line} lists several values. Add -m to sweep over them. {QUOTING}")
    # A sweeper draws from an interval, so its ends stand in for it here.
    ends = {
        o.input_line: f"{o.get_key_element()}={o.value().start},{o.value().end}"  # type: ignore[union-attr]
        for o in sweeps
        if o.is_interval_sweep()
    }
    [jobs] = BasicSweeper.split_arguments(parse([ends.get(argument, argument) for argument in arguments]), None)
    with initialize_config_dir(str(CONF), version_base="1.3"), warnings.catch_warnings(action="ignore"):
        for job in jobs[:: len(jobs) // MOST_CHECKED + 1]:
            config, hydra = compose_job(job)
            if multirun:
                check_launcher(config, hydra)
        swept = [override.key_or_group for override in sweeps] + list(hydra.sweeper.get("params") or {})
        return Plan(config.task, swept, Path(hydra.sweep.dir).absolute())
