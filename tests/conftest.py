import gc
import os

import pytest

# Set before torch loads: test workers share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(200_000)  # as the command line does: the libraries hold millions of objects that stay


def pytest_make_parametrize_id(val, argname):
    """Workers must collect the same ids, and the bytes of a gzip or zip file hold the time at which it was made."""
    return argname if isinstance(val, bytes) else None


def pytest_runtest_setup():
    """An estimator with no `random_state` draws from NumPy's global one. A hook comes before fixtures of any scope."""
    import numpy as np  # not before OMP_NUM_THREADS is set

    np.random.seed(0)


@pytest.fixture(scope="session", autouse=True)
def private_wandb_folders(tmp_path_factory):
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp("wandb"))


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels(tmp_path_factory):
    """With a cold cache, a short training takes the plain step, which rounds differently."""
    from filelock import FileLock

    from hhsae_lightning.model.fast.compiling import compile_kernels, is_compiled

    with FileLock(tmp_path_factory.getbasetemp().parent / "kernels.lock"):
        if not is_compiled():
            compile_kernels()


@pytest.fixture(scope="session")
def shared():
    from experiments.tables import DATA

    if not DATA.is_dir():
        pytest.skip("needs the public tables: set HHSAE_DATA (see docs/results.md)")
    return DATA


@pytest.fixture(scope="session")
def claims_file(tmp_path_factory):
    from support import claims

    path = tmp_path_factory.mktemp("claims") / "claims.csv"
    claims().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def claims_run(claims_file, tmp_path_factory):
    """A finished run of every stage, with no map."""
    from support import cli, table_arguments

    folder = tmp_path_factory.mktemp("run")
    everything = [
        "stages=[probes,discovery,risk,synthesis,report]",
        "synthesis=controls",
        "synthesis.rows=500",
        "synthesis.runs=2",
    ]
    assert (
        cli(
            *table_arguments(claims_file), *everything, "model.epochs=6", "risk.steps=600", f"hydra.run.dir={folder}"
        ).status
        == 0
    )
    return folder


@pytest.fixture(scope="session")
def model(claims_run):
    from hhsae_lightning import HHSAE

    return HHSAE.load(claims_run / "model")


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """A model of SIMULATED rows with a strong background, its data, and the truth. One worker fits it for all."""
    from filelock import FileLock

    from experiments.common import fit_default
    from hhsae_lightning.data.domains.planted import PlantedDataModule, PlantedSettings, simulate
    from hhsae_lightning.storage import models

    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "planted"
    settings = PlantedSettings(background=8.0, shared=1.5, subtypes=5)
    data = PlantedDataModule(settings, seed=0).prepare()
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            models.save(fit_default(data, 0, ["probes", "discovery", "risk"]), folder)
    return models.load(folder), data, simulate(settings, seed=0)


@pytest.fixture
def open_page():
    """Opens a file in headless Chromium, and fails on any console error or request."""
    import shutil

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])

        def visit(path, width=1280):
            page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
            page.on("console", lambda message: message.type == "error" and problems.append(message.text))
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.on("dialog", lambda dialog: (problems.append("a script ran"), dialog.dismiss()))
            page.on("request", lambda request: request.url != path.as_uri() and problems.append(request.url))
            page.goto(path.as_uri())
            page.wait_for_function("[...document.querySelectorAll('.plot')].every(p => p.querySelector('svg'))")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield visit
        browser.close()
    assert problems == []
