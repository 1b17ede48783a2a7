"""Runs clang-tidy on every C++ and CUDA source, with the flags of a configured build folder."""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def sources_of(file: Path, build: Path) -> list[Path]:
    """A file that the build wrote, for a batch or for the host twin, only includes sources."""
    if build not in file.parents:
        return [file]
    included = re.findall(r'^#include "(.*)"', file.read_text(), re.M)
    return [source for path in included for source in sources_of(Path(path), build)]


def tidy(command: list[str], sources: list[Path], joined: Path) -> bool:
    """Joins the sources as text, because some checks pass over whatever is included."""
    # The #undef makes clang-tidy forget what the previous source included.
    lines = [
        (f"{source}:{number}", line)
        for source in sources
        for number, line in enumerate(["#undef HEADGATE_NOTHING", *source.read_text().split("\n")])
    ]
    joined.write_text("\n".join(line for _, line in lines))
    flags = [*command[1 : command.index("-o")], "-Wno-unknown-warning-option"]
    result = subprocess.run(
        ["clang-tidy-22", "--quiet", joined, "--", *flags], capture_output=True, text=True
    )
    if result.returncode != 0:
        place = re.compile(re.escape(str(joined)) + r":(\d+)")
        output = result.stdout + result.stderr
        print(place.sub(lambda match: lines[int(match[1]) - 1][0], output), flush=True)
    return result.returncode == 0


def main(build: Path) -> int:
    # Clang cannot read nvcc's flags. The host twin's build gives the same kernels as plain C++.
    entries = json.loads((build / "compile_commands.json").read_text())
    batches = [
        (shlex.split(entry["command"]), sources_of(Path(entry["file"]), build))
        for entry in entries
        if "nvcc" not in entry["command"].split()[0]
    ]
    batches.sort(key=lambda batch: -sum(source.stat().st_size for source in batch[1]))

    compiled = {source for _, sources in batches for source in sources}
    tracked = subprocess.check_output(["git", "ls-files", "*.cpp", "*.cu"], text=True).split()
    missed = [path for path in tracked if Path(path).resolve() not in compiled]
    for path in missed:
        # Without nvcc, the few files that need CUDA's own headers are in no build.
        print(f"clang-tidy cannot check {path}: this build does not compile it")

    (build / "tidy").mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = [
            pool.submit(tidy, command, sources, build / "tidy" / f"{index}.cpp")
            for index, (command, sources) in enumerate(batches)
        ]
    passed = sum(run.result() for run in runs)
    print(f"clang-tidy: {passed} of {len(runs)} batches are clean, with {len(compiled)} files")
    return 0 if passed == len(runs) and not missed else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
