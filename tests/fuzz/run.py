"""Runs the libFuzzer targets of a sanitized build, one after another. `make fuzz` calls it.

A target's corpus stays in the build folder, so each run goes on from the last. An input that
fails is saved beside it, and `BUILD/fuzz_TARGET FILE` repeats the failure.
"""

import argparse
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import seeds

# Enough that each target gets well beyond its seeds, in a few seconds.
BRIEF_RUNS = {"onnx": 3000, "text": 6000, "tensor": 10000, "trace": 300}
BRIEF_THINNING = 4

# A larger allocation fails, and the model is refused for want of memory.
ASAN_OPTIONS = "allocator_may_return_null=1:max_allocation_size_mb=512:quarantine_size_mb=32"


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(target, options):
    folder = options.build / "fuzz" / (f"{target}-brief" if options.brief else target)
    corpus, log = folder / "corpus", folder / "log"
    if options.brief:
        shutil.rmtree(folder, ignore_errors=True)
    corpus.mkdir(parents=True, exist_ok=True)
    seeds.write(target, corpus, options.command, BRIEF_THINNING if options.brief else 1)
    command = [options.build / f"fuzz_{target}", corpus, f"-artifact_prefix={folder}/"]
    command += [f"-max_len={seeds.MOST_BYTES}", "-len_control=0", "-timeout=60"]
    command += ["-print_final_stats=1"]
    if options.brief:
        command += ["-seed=1", "-reload=0", f"-runs={BRIEF_RUNS[target]}"]
    else:
        command += [f"-max_total_time={options.seconds}"]
    start = processor_seconds()
    with log.open("w") as file:
        environment = {"ASAN_OPTIONS": ASAN_OPTIONS, **os.environ}
        failed = subprocess.run(command, stderr=file, env=environment).returncode
    text = log.read_text(errors="replace")
    if failed:
        print(*text.splitlines()[-100:], f"{target}: failed; see {log}", sep="\n")
        return False
    runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", text)[-1]
    print(f"{target}: {runs} runs, {edges} edges, {processor_seconds() - start:.0f} s of CPU")
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the sanitized build's folder")
    parser.add_argument("--command", required=True, help="`eaves`, which prints models as text")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--brief", action="store_true", help="a short seeded run, from scratch")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(seeds.MAKERS))
    options = parser.parse_args()
    if unknown := set(options.targets) - set(seeds.MAKERS):
        parser.error(f"there is no target {unknown.pop()!r}")
    results = [fuzz(target, options) for target in options.targets or seeds.MAKERS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
