import jax
import numpy as np

from jaxeb.kernels.compiling import quick_jit


def test_it_works_eagerly_and_under_transforms_and_traces_once_for_each_shape():
    shapes = []

    def cube(x):
        shapes.append(x.shape)
        return (x**3).sum()

    quick, x = quick_jit(cube, heavy=lambda x: x.size > 1), np.array([1.0, 2.0])
    assert [quick(x), quick(2 * x), quick(x[1:])] == [9, 72, 8]
    assert jax.jit(lambda shift: quick(x) + shift)(1.0) == 10
    assert jax.grad(quick)(x).tolist() == [3, 12]
    assert shapes == [(2,), (1,)]
