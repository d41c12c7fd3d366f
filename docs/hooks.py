"""The pages of the manual that are made from something else: the README and the command's help."""

import re
from pathlib import Path

from mkdocs.structure.files import File

from deconfounder.cli import build_app

ROOT = Path(__file__).resolve().parents[1]


def on_files(files, config):
    commands = build_app().generate_docs(output_format="markdown", heading_level=1)
    # The list of commands that follows the table of contents has the same links.
    commands = re.sub(
        r"## Table of Contents\n.*?(?=\*\*Commands)", "", commands, count=1, flags=re.S
    )
    pages = {
        "index.md": (ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "]("),
        "changelog.md": (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"),
        "commands.md": "# Commands\n" + commands.partition("\n")[2],
    }
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files
