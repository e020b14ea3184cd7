"""`cleverly site`: the README, `docs/` and `reports/` as a static site, built by MkDocs."""

import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cleverly.evidence.workspace import Workspace, WorkspacePath
from cleverly.exceptions import CleverlyError

SITE_MARKER = ".cleverly-site"  # marks a directory that a build may replace
MKDOCS_CONFIG = {
    "site_name": "Evidence",
    "docs_dir": "pages",
    "use_directory_urls": False,  # so that the site also opens without a web server
    "theme": {
        "name": "material",
        "font": False,
        "features": ["navigation.sections", "toc.integrate", "content.code.copy"],
    },
    "markdown_extensions": ["tables", "pymdownx.superfences", {"toc": {"permalink": True, "toc_depth": 2}}],
    "extra_css": ["wide.css"],
    "validation": {"links": {"not_found": "warn", "anchors": "warn"}},
}
STYLESHEET = ".md-grid { max-width: 90rem } .md-typeset table:not([class]) :is(td, th) { padding: .3em .8em }"


def site(out: str | Path = "site", *, root: WorkspacePath = None) -> Path:
    """Build a static site of the workspace's README, `docs/` and `reports/`.

    Parameters
    ----------
    out : str or Path, default "site"
        The output directory. It must be absent, empty or an earlier build.
    root : str or Path, optional
        A directory inside the workspace. The default is the current directory.

    Returns
    -------
    Path
        The site's `index.html`.

    Raises
    ------
    CleverlyError
        If MkDocs is not installed, `out` contains other files, or a link is broken.
    """
    workspace, out = Workspace.find(root), Path(out).resolve()
    if not all(map(importlib.util.find_spec, ("mkdocs", "material"))):
        raise CleverlyError("the site requires MkDocs: pip install 'mkdocs<2' mkdocs-material")
    if out.exists() and any(out.iterdir()) and not (out / SITE_MARKER).exists():
        raise CleverlyError(f"{out} contains other files, which a build would delete; choose an empty directory")
    with tempfile.TemporaryDirectory() as build_directory:
        pages, config_path = Path(build_directory, "pages"), Path(build_directory, "mkdocs.yml")
        _copy_pages(workspace.root, pages)
        config_path.write_text(json.dumps(MKDOCS_CONFIG | {"nav": _build_navigation(pages)}))
        out.mkdir(parents=True, exist_ok=True)
        (out / SITE_MARKER).touch()
        command = [sys.executable, "-m", "mkdocs", "build", "--strict", "-f", str(config_path), "-d", str(out)]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        errors = [line for line in process.stderr.splitlines() if line.startswith(("WARNING", "ERROR"))]
        raise CleverlyError("MkDocs could not build the site:\n" + ("\n".join(errors) or process.stderr))
    return out / "index.html"


def _copy_pages(root: Path, pages: Path) -> None:
    pages.mkdir()
    for name in ("docs", "reports"):
        if (root / name).is_dir():
            shutil.copytree(root / name, pages / name, ignore=shutil.ignore_patterns(".*", "*.parquet"))
    for path in root.glob("*.md"):
        shutil.copy(path, pages)
    if not (pages / "README.md").exists():
        index = "reports/README.md"
        link = f"[The validation grid]({index})" if (pages / index).exists() else "No study has run."
        (pages / "README.md").write_text(f"# Evidence\n\n{link}\n")
    (pages / "wide.css").write_text(STYLESHEET)


def _build_navigation(pages: Path) -> list[object]:
    """The manual's pages are in the order of the README's links to them, with unlinked pages last."""

    def list_pages(pattern: str) -> list[str]:
        return [path.relative_to(pages).as_posix() for path in sorted(pages.glob(pattern))]

    readme = (pages / "README.md").read_text(errors="replace")
    manual = sorted(list_pages("docs/**/*.md"), key=lambda name: readme.rfind(f"({name})") % (len(readme) + 1))
    studies = [{"All studies": name} for name in list_pages("reports/README.md")]
    studies += [{Path(name).parent.name: name} for name in list_pages("reports/*/README.md")]
    sections = [{title: entries} for title, entries in (("Studies", studies), ("Manual", manual)) if entries]
    return [{"Home": "README.md"}, *sections, *(name for name in list_pages("*.md") if name != "README.md")]
