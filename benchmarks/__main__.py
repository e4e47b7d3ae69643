"""`python -m benchmarks [JOB ...]`: a Markdown table of times, one row as each run ends."""

import argparse
import multiprocessing
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

import jax

from benchmarks.jobs import JOBS, QUICK, run
from benchmarks.table import HEADER, Table
from jaxeb.kernels.staging.devices import cores

_PROCESSES = multiprocessing.get_context("spawn")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time jaxeb beside its baselines, and check that the answers agree.",
        epilog="jobs:\n" + "\n".join(f"  {name:15} {job.__doc__}" for name, job in JOBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="by default, all of them")
    parser.add_argument(
        "--quick", action="store_true", help="the main jobs, with one at a time for each two cores"
    )
    options = parser.parse_args()
    names = options.jobs or list(QUICK if options.quick else JOBS)
    if unknown := [name for name in names if name not in JOBS]:
        parser.error(f"no job {', '.join(unknown)}; choose from {', '.join(JOBS)}")

    # This process and the jobs share the accelerator, so none may claim all of its memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    print(
        f"Device: {jax.devices()[0].device_kind}. Host: {os.cpu_count()} cores, "
        f"{platform.system()} {platform.machine()}. "
        f"Python {platform.python_version()}, jax {jax.__version__}.\n\n{HEADER}",
        flush=True,
    )
    for setting in ("JAXEB_CACHE_MB", "JAX_COMPILATION_CACHE_DIR"):
        os.environ.pop(setting, None)
    turn = _PROCESSES.Lock()
    with ThreadPoolExecutor(max(cores() // 2, 1) if options.quick else 1) as pool:
        passed = list(pool.map(lambda name: _passes(name, turn), names))
    if failed := [name for name, ok in zip(names, passed, strict=True) if not ok]:
        raise SystemExit(f"Failed: {', '.join(failed)}")


def _passes(name: str, turn: AbstractContextManager) -> bool:
    process = _PROCESSES.Process(target=run, args=(name, turn))
    process.start()
    process.join()
    if process.exitcode:
        Table(name).remark("", f"**FAILED** with exit status {process.exitcode}")
    return not process.exitcode


if __name__ == "__main__":
    main()
