"""`python -m benchmarks [JOB ...]`: a Markdown table of times, one row as each run ends."""

import argparse
import multiprocessing
import os
import platform
import tempfile

import jax

from benchmarks.jobs import JOBS, run
from benchmarks.table import HEADER, Table


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time jaxeb beside its baselines, and check that the answers agree.",
        epilog="jobs:\n" + "\n".join(f"  {name:15} {job.__doc__}" for name, job in JOBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="by default, all of them")
    names = parser.parse_args().jobs or list(JOBS)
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
    if failed := [name for name in names if not _passes(name)]:
        raise SystemExit(f"Failed: {', '.join(failed)}")


def _passes(name: str) -> bool:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JAXEB_CACHE_DIR"] = cache
        for setting in ("JAXEB_CACHE_MB", "JAX_COMPILATION_CACHE_DIR"):
            os.environ.pop(setting, None)
        process = multiprocessing.get_context("spawn").Process(target=run, args=(name,))
        process.start()
        process.join()
    if process.exitcode:
        Table(name).remark("", f"**FAILED** with exit status {process.exitcode}")
    return not process.exitcode


if __name__ == "__main__":
    main()
