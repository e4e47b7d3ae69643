"""Trace some analyses with the source's jaxtyping shapes checked, and print each false one."""

import functools
import inspect

import jax
import jaxtyping
import numpy as np

PARTS = ["kernels", "localizations", "methods", "mixture", "targets"]


def checker(function):
    """The fields of a module describe one member of a batch, so constructors are left out."""
    signature, hints = inspect.signature(function), function.__annotations__
    hints = {
        name: hint
        for name, hint in hints.items()
        if isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray)
    }
    if not hints or function.__name__ == "__init__":
        return function

    @functools.wraps(function)
    def checked(*args, **kwargs):
        values = signature.bind(*args, **kwargs).arguments | {"return": function(*args, **kwargs)}
        for name in filter(values.__contains__, hints):
            value = values[name]
            if hints[name].array_type is jax.Array:
                value = jax.numpy.asarray(value)
            if not isinstance(value, hints[name]):
                print(f"{function.__qualname__}: {name} is {jax.typeof(value)}, not {hints[name]}")
        return values["return"]

    return checked


def everything(eb, z, noise):
    data, priors = eb.PoissonSample(z, noise), eb.DiscretePriors(np.linspace(0, 5, 13))
    at, ball = eb.PoissonSample(np.arange(40)), eb.FLocalization(eb.ChiSquared())
    eb.npmle(data, priors)
    eb.confint(eb.PosteriorMean(at), data, priors, solver=eb.Projected())
    eb.confint(eb.PosteriorQuantile(at, 0.3), data, priors, ball)
    print("A wrong shape is seen:")
    eb.kernels.conic.interior.spectrum(jax.numpy.ones((2, 3, 4)))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    with jaxtyping.install_import_hook([f"jaxeb.{part}" for part in PARTS], "__main__.checker"):
        import jaxeb
    jax.eval_shape(functools.partial(everything, jaxeb), np.arange(50.0), np.ones(50))
