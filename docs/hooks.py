"""The pages of the manual that are made from something else: the README, help and schema."""

import re
from pathlib import Path

from mkdocs.structure.files import File

from deconfounder.cli import build_app
from deconfounder.report.schema import records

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


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "format.md":
        return markdown
    lines = [markdown]
    for record in records().values():
        parent = records()[record.lineage[-2]] if record.lineage[1:] else None
        extends = f" It has the keys of `{parent.name}`." if parent else ""
        lines += ["", f"### {record.name}", "", record.meaning + extends, ""]
        own = {k: f for k, f in record.fields.items() if not parent or k not in parent.fields}
        lines += ["| Key | Type | Meaning |", "| --- | --- | --- |"] * bool(own)
        lines += [f"| `{key}` | {field.kind} | {field.meaning} |" for key, field in own.items()]
    return "\n".join(lines)
