"""What `shrink` says of the units that one would choose, beside their simulated μ.

python -m benchmarks.decisions [runs] [units]
"""

import sys

import jax
import numpy as np

import jaxeb as eb
from benchmarks.shrinkage import CASES, Case, simulated

THRESHOLDS = {
    "normal: 90% zero, N(0, 3²)": 0,
    "normal: 50% zero, N(0, 2²)": 0,
    "normal: 80% zero, N(3, 1)": 0,
    "normal: t₃": 1,
    "normal: N(1, 0.5²)": 0.5,
    "poisson: log-normal(0, 1)": 2,
    "binomial: uniform(0.35, 0.8)": 0.6,
}


def _is_top(values: np.ndarray) -> np.ndarray:
    """The largest tenth. Ties go by the order of the rows, which is random."""
    return values.argsort(kind="stable").argsort() >= values.size - values.size // 10


def run(case: Case, threshold: float, n: int, number: int) -> np.ndarray:
    """For each decision: the total that was said, the total that was so, and the units chosen."""
    data, mu = simulated(case, n, number)
    found = eb.shrink(data, threshold=threshold)
    top, chosen = found.prob_top(n // 10, draws=256, key=number), found.prob_above > 0.9
    decisions = [
        (1 - found.prob_beyond, np.abs(mu) <= threshold, found.qvalue < 0.05),
        (1 - found.prob_above, mu <= threshold, chosen),
        (found.expected_loss, np.maximum(threshold - mu, 0), chosen),
        (top, _is_top(mu), _is_top(top)),
    ]
    return np.array([[said @ rows, np.sum(so * rows), rows.sum()] for said, so, rows in decisions])


def main(runs: str = "30", n: str = "1000") -> None:
    jax.config.update("jax_enable_x64", True)
    print("| prior | c | false discoveries, % | μ ≤ c, % | loss × 100 | truly in the top, % |")
    print("|---|--:|---|---|---|---|")
    for name, threshold in THRESHOLDS.items():
        totals = sum(run(CASES[name], threshold, int(n), number) for number in range(int(runs)))
        cells = (f"{100 * said / units:.1f}, {100 * so / units:.1f}" for said, so, units in totals)
        print(f"| {name} | {threshold} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
