"""Builds the plugin's sdist and wheel, and checks them with twine. It publishes nothing.

PyPI shows the README apart from the repository. So in these files, its links and its chart point
to the release's tag there.
"""

import argparse
import re
import shutil
import tempfile
from pathlib import Path

from environments import ROOT, environment, run


def with_absolute_links(readme, repository, tag):
    def absolute(link):
        kind = "raw" if link["is_image"] else "blob"
        return f"{link['is_image']}{link['text']}({repository}/{kind}/{tag}/{link['path']})"

    relative = r"(?P<is_image>!?)(?P<text>\[[^\]]*\])\((?!\w+:|#)(?P<path>[^)]+)\)"
    return re.sub(relative, absolute, readme)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="its address, such as https://github.com/OWNER/NAME")
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="default: dist")
    arguments = parser.parse_args()
    repository = arguments.repository.rstrip("/").removesuffix(".git")
    python = environment(ROOT / ".venv", "build", "twine")

    with tempfile.TemporaryDirectory() as name:
        copy, package = Path(name), ROOT / "setuptools_clkernels"
        shutil.copytree(package, copy / package.name)
        shutil.copy(ROOT / "LICENSE", copy)
        version = re.search(r'__version__ = "(.*)"', read(package / "__init__.py"))[1]
        readme = with_absolute_links(read(ROOT / "README.md"), repository, f"v{version}")
        urls = f'\n[project.urls]\nSource = "{repository}"\n'
        (copy / "README.md").write_text(readme, encoding="utf-8")
        (copy / "pyproject.toml").write_text(read(ROOT / "pyproject.toml") + urls, encoding="utf-8")
        run(python, "-m", "build", "--quiet", copy)
        run(python, "-m", "twine", "check", "--strict", *copy.glob("dist/*"))
        shutil.copytree(copy / "dist", arguments.out, dirs_exist_ok=True)


def read(path):
    return path.read_text(encoding="utf-8")


if __name__ == "__main__":
    main()
