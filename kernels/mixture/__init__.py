"""The solvers behind `npmle.mixture_weights`.

Both minimise sum(w) - sum_i share_i log (L w)_i over w >= 0, whose solution sums to one. Each
row's largest likelihood is one, and `share` sums to one. Hessians are approximate and gradients
exact, so the sizes chosen here change the speed and never the answer.
"""
