"""Usage: build_wheel.py OUTPUT_DIR

Builds a wheel that holds the libraries it needs, with their licences. auditwheel copies them in,
and reads the platform tag off the symbols that they use. The licences come from Debian's packages.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMON_LICENCES = Path("/usr/share/common-licenses")
NOTICE = """\
The libraries in eaves.libs come from the distribution's packages below, changed only in their names
and search paths. Each is linked dynamically, and can be replaced. `apt-get source NAME=VERSION`
fetches its source, and NAME.copyright gives its licence.

"""


def run(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True)


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def dpkg_query(*arguments: str) -> str:
    return subprocess.check_output(["dpkg-query", *arguments], text=True)


def package_of(library: Path) -> str:
    original = re.sub(r"-[0-9a-f]{8}\b", "", library.name)  # auditwheel adds a hash
    return dpkg_query("--search", f"*/{original}").partition(": ")[0]


def add_licences(tree: Path) -> None:
    folder = only(tree, "*.dist-info") / "licenses" / "bundled"
    folder.mkdir(parents=True)
    packages = sorted({package_of(library) for library in tree.glob("eaves.libs/*")})
    for name in (package.partition(":")[0] for package in packages):
        text = Path("/usr/share/doc", name, "copyright").read_text()
        (folder / f"{name}.copyright").write_text(text)
        for cited in re.findall(rf"{COMMON_LICENCES}/([\w.-]*\w)", text):
            shutil.copyfile(COMMON_LICENCES / cited, folder / cited)
    versions = dpkg_query("--show", "--showformat=${Package}=${source:Version}\n", *packages)
    (folder / "NOTICE").write_text(NOTICE + versions)


def main() -> None:
    (output,) = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch / "plain", ROOT)
        run("auditwheel", "repair", "--wheel-dir", scratch, only(scratch, "plain/*.whl"))
        run("wheel", "unpack", "--dest", scratch / "tree", only(scratch, "*.whl"))
        tree = only(scratch, "tree/*")
        add_licences(tree)
        output.mkdir(parents=True, exist_ok=True)
        run("wheel", "pack", "--dest-dir", output, tree)


if __name__ == "__main__":
    main()
