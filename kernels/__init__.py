"""Pure array functions: likelihood matrices, projections, solvers and certificates."""
