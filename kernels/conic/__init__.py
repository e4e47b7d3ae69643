"""One conic problem form, its certificate, and the two solvers for it."""
