"""What the command line does. The only code that knows Hydra or W&B."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A checkout keeps conf/ at its top; a wheel carries it inside the package.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1] / "conf"
