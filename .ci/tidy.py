"""Runs clang-tidy on every C++ and CUDA source, with the flags of a configured build folder."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def tidy(database: Path, source: str) -> bool:
    command = ["clang-tidy-22", "--quiet", "-p", str(database), source]
    result = subprocess.run(
        [*command, "--extra-arg=-Wno-unknown-warning-option"], capture_output=True, text=True
    )
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main(build: Path) -> int:
    # Clang cannot read nvcc's flags. The host twin's build gives the same kernels as plain C++.
    entries = json.loads((build / "compile_commands.json").read_text())
    entries = [entry for entry in entries if "nvcc" not in entry["command"].split()[0]]
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(entries))

    sources = sorted({entry["file"] for entry in entries})
    wrappers = "".join(Path(path).read_text() for path in sources if build in Path(path).parents)
    tracked = subprocess.check_output(["git", "ls-files", "*.cpp", "*.cu"], text=True).split()
    missed = [path for path in tracked if path not in "".join(sources) + wrappers]
    for path in missed:
        # Without nvcc, the few files that need CUDA's own headers are in no build.
        print(f"clang-tidy cannot check {path}: this build does not compile it")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = sum(pool.map(lambda source: tidy(database, source), sources))
    print(f"clang-tidy: {passed} of {len(sources) + len(missed)} files are clean")
    return 0 if passed == len(sources) and not missed else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
