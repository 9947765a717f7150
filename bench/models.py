"""The models that the benchmarks and the model tests use, kept in a cache outside the repository.

`python -m bench.models [NAME...]` makes those that are missing, and prints their paths.
"""

import argparse
import os
import tempfile
from pathlib import Path

HEADLINE = ("resnet50", "mobilenet_v2", "minilm")

# Part of the folder's name. Raise it when a recipe in `export` changes, so that old files go unused.
RECIPE_VERSION = 1


def cache_folder() -> Path:
    """Where the files live: under EAVES_MODELS_DIR, or else under the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("EAVES_MODELS_DIR") or user_cache / "eaves-models")
    return root / f"v{RECIPE_VERSION}"


def fetch(name: str) -> Path:
    """The path of a model's ONNX file, which is exported or downloaded on first use."""
    path = cache_folder() / f"{name}.onnx"
    if not path.exists():
        # PyTorch takes seconds to import, and a full cache has no need of it.
        from bench.export import RECIPES

        if name not in RECIPES:
            raise LookupError(f"no model is named {name!r}; there are: {', '.join(RECIPES)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            RECIPES[name](draft)
            draft.replace(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("names", nargs="*", default=HEADLINE, metavar="NAME")
    for name in parser.parse_args().names:
        try:
            print(fetch(name), flush=True)
        except LookupError as error:
            parser.error(str(error))


if __name__ == "__main__":
    main()
