"""python -m benchmarks [NAME ...] [--quick]"""

import argparse
import importlib
import os
import re
import sys
from pathlib import Path

import pytest

from benchmarks.report import table
from tests.support import namespaces

HERE = Path(__file__).parent
NAMES = sorted(p.stem for p in HERE.glob("*.py") if re.search(r"^def run\(", p.read_text(), re.M))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no benchmark {', '.join(unknown)}; there are {', '.join(NAMES)}")
    if not os.environ.get("RDZV_BENCH_ISOLATED"):
        # TCPStore looks up each peer's name. With a real DNS server that would flatter us.
        if reason := namespaces.unavailable():
            sys.exit(f"The benchmarks run in a loopback-only network namespace, but {reason}.")
        command = [*namespaces.isolated(), sys.executable, "-m", "benchmarks", *sys.argv[1:]]
        os.execvpe(command[0], command, {**os.environ, "RDZV_BENCH_ISOLATED": "1"})
    rows, lacking = [], []
    for name in arguments.names or NAMES:
        print(f"Running {name} ...", file=sys.stderr, flush=True)
        try:
            part = importlib.import_module(f"benchmarks.{name}").run(arguments.quick)
        except (pytest.skip.Exception, pytest.fail.Exception, ModuleNotFoundError) as reason:
            lacking.append(f"Left out {name}: {reason}. Programs come from `.ci/install-programs`.")
            print(lacking[-1], file=sys.stderr, flush=True)
            continue
        print(table(part), file=sys.stderr, flush=True)  # In case a later part fails.
        rows += part
    print(table(rows))
    sys.exit("\n".join(lacking) or 0)


main()
