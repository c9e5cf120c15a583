"""Run benchmark suites, write their results as JSON, and print the tables."""

import argparse
import importlib
import os
import pkgutil
import sys
from dataclasses import replace
from pathlib import Path

SUITES = Path(__file__).with_name("suites")


def _restart_with_best_blas() -> None:
    """faiss's OpenBLAS misjudges new processors, and reads its settings only as it loads."""
    from llvmlite.binding import get_host_cpu_features

    wanted = {name: value for name, value in os.environ.items() if name != "OPENBLAS_L2_SIZE"}
    if get_host_cpu_features().get("avx512bw"):
        wanted["OPENBLAS_CORETYPE"] = "SkylakeX"
    elif get_host_cpu_features().get("avx2"):
        wanted["OPENBLAS_CORETYPE"] = "Haswell"
    if wanted != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, wanted)


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules([str(SUITES)])]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(names)}")
    parser.add_argument("--quick", action="store_true", help="small inputs, and so no targets")
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    parser.add_argument("--file", type=Path, help="time your own rows, in any format of sfinch fit")
    parser.add_argument("--metric", default="euclidean", help="for --file")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--out", type=Path, default=Path("bench-results"), help="folder for results"
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"no suite is called {unknown.pop()}")
    _restart_with_best_blas()

    from bench import report
    from bench.harness import Config, Result, Unavailable

    config = Config(options.data, options.file, options.metric, options.device, options.quick)
    for name in options.suites or (["own"] if options.file else names):
        results: list[Result] = []
        for measurement in importlib.import_module(f"bench.suites.{name}").MEASUREMENTS:
            try:
                for result in measurement(config):
                    print(f"{name}: {result.work}", file=sys.stderr)
                    results.append(replace(result, target=None) if config.quick else result)
            except Unavailable as reason:
                print(f"{name}: left out, because {reason}", file=sys.stderr)
        if results:
            path = report.write(options.out, name, config, results)
            print(f"\n## {name}\n\n{report.tables(path)}", flush=True)
            try:
                report.plot(path)
            except Unavailable as reason:
                print(f"{name}: no plot, because {reason}", file=sys.stderr)


if __name__ == "__main__":
    main()
