"""Writes docs/performance.md, its charts and the README's figures, from bench/published.

The prose is in bench/page. A benchmark that has no JSON there has no section.
"""

import argparse
import json
import re
import shutil
import tarfile
from pathlib import Path

import jinja2
import results
from page import model_tables, tables

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
PUBLISHED = HERE / "published"
CHARTED = ("lm", "gpu_lm", "serve", "gpu_serve")


def take(source: Path) -> None:
    """Publish the JSON files of a folder, or of an archive that quick.py has made."""
    if source.is_dir():
        for path in source.glob("*.json"):
            shutil.copyfile(path, PUBLISHED / path.name)
        return
    with tarfile.open(source) as archive:
        for member in archive:
            if member.isfile() and member.name.endswith(".json"):
                (PUBLISHED / Path(member.name).name).write_bytes(archive.extractfile(member).read())


def load(folder: Path) -> dict[str, dict]:
    """The reports by name, with each comparison in a group."""
    reports = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    for name, report in reports.items():
        for comparison in report["comparisons"]:
            comparison["device"] = results.device_of(name).upper()
            comparison.setdefault("group", tables.title_of(name))
    return reports


def render(template: str, reports: dict[str, dict]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE / "page"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"figure": results.figure, "spread": tables.spread}
    text = environment.get_template(template).render(r=reports, t=tables, m=model_tables)
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


def pages(reports: dict[str, dict]) -> dict[Path, str]:
    """The text that each page must have."""
    before, heading, rest = (ROOT / "README.md").read_text().partition("\n## Speed\n\n")
    after = rest[rest.index("\n## ") :]
    return {
        ROOT / "docs/performance.md": render("performance.md.jinja", reports),
        ROOT / "README.md": before + heading + render("readme.md.jinja", reports) + after,
    }


def charts(reports: dict[str, dict]) -> dict[Path, dict]:
    """The report that each chart draws."""
    drawn = [name for name in CHARTED if tables.rows(reports, name)]
    return {ROOT / f"docs/charts/{name}.svg": reports[name] for name in drawn}


def main() -> None:
    from page.charts import save_chart

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path, help="folders or archives of new figures")
    for source in parser.parse_args().sources:
        if not source.exists():
            parser.error(f"there is no {source}")
        take(source)
    reports = load(PUBLISHED)
    for path, text in pages(reports).items():
        path.write_text(text)
    for path, report in charts(reports).items():
        save_chart(report, path)


if __name__ == "__main__":
    main()
