"""mixsqp and ashr, through `Rscript`. R times itself, so its start and the files are left out."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.table import Unavailable
from benchmarks.timing import Seconds, Timing, timed_command

_SCRIPT = """
suppressMessages(library({package}))
folder <- commandArgs(TRUE)[1]
for (name in list.files(folder)) {{
  path <- file.path(folder, name)
  assign(name, readBin(path, "double", file.size(path) / 8))
}}
clock <- function() {{
  used <- system.time(result <<- local({{ {code} }}))
  c(used[3], used[1] + used[2])
}}
seconds <- c(clock(), clock())
writeBin(as.double(c(seconds, result)), file.path(folder, "result"))
"""

# With its default low-rank approximation and floor, mixsqp stops short of the optimum.
_MIXSQP = """
spread <- sqrt(outer(se^2, scales^2, "+"))
L <- exp(-0.5 * (outer(z, locations, "-") / spread)^2) / spread
fit <- mixsqp(L, control = list(tol.svd = 0, eps = 0, verbose = FALSE))
sum(log(L %*% fit$x / sqrt(2 * pi)))
"""


def _timed(package: str, code: str, **vectors: np.ndarray) -> Timing:
    if not shutil.which("Rscript"):
        raise Unavailable(f"{package} needs `Rscript` on the PATH")
    if subprocess.run(
        ["Rscript", "-e", f"find.package('{package}')"], capture_output=True
    ).returncode:
        raise Unavailable(f"the R package {package} is not installed")
    with tempfile.TemporaryDirectory() as folder:
        for name, vector in vectors.items():
            np.asarray(vector, float).tofile(Path(folder, name))
        script = _SCRIPT.format(package=package, code=code)
        memory = timed_command("Rscript", "-e", script, folder).memory
        numbers = np.fromfile(Path(folder, "result"))
    return Timing(numbers[4:], Seconds(*numbers[:2]), Seconds(*numbers[2:4]), memory)


def mixsqp(z: np.ndarray, se: np.ndarray, locations: np.ndarray, scales: np.ndarray) -> Timing:
    """The highest log-likelihood of a mixture of these normal priors."""
    return _timed("mixsqp", _MIXSQP, z=z, se=se, locations=locations, scales=scales)


def ash(z: np.ndarray, se: np.ndarray) -> Timing:
    """Posterior means, under the normal mixtures that are ashr's fastest class."""
    return _timed("ashr", 'get_pm(ash(z, se, mixcompdist = "normal"))', z=z, se=se)


def ash_held_out(z: np.ndarray, se: np.ndarray, held: np.ndarray, alpha: int) -> np.ndarray:
    """The log-likelihood of the `held` rows under normals, and uniforms, fitted to the rest."""
    code = """sapply(c("normal", "uniform"), function(kind) {
      out <- held > 0
      fit <- ash(z[!out], se[!out], mixcompdist = kind, alpha = alpha, prior = "uniform")
      get_loglik(ash(z[out], se[out], g = get_fitted_g(fit), fixg = TRUE, alpha = alpha))
    })"""
    return _timed("ashr", code, z=z, se=se, held=held, alpha=np.array([alpha])).result
