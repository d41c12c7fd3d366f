"""Run a command in the project's locked environment, setting that up first if need be.

python3 run.py deconfounder demo
python3 run.py pytest -n auto
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent


def find_uv() -> str:
    """Return uv from the path, or from a private environment that is made on first use."""
    scripts = ROOT / ".uv" / ("Scripts" if os.name == "nt" else "bin")
    if found := shutil.which("uv", path=scripts) or shutil.which("uv"):
        return found
    venv.create(scripts.parent, with_pip=True)
    subprocess.run([scripts / "python", "-m", "pip", "install", "--quiet", "uv"], check=True)
    return str(scripts / "uv")


if __name__ == "__main__":
    sys.exit(subprocess.call([find_uv(), "run", "--frozen", "--project", ROOT, *sys.argv[1:]]))
