"""The cache on disk, on a toy package. Importing it afresh stands for a later process."""

import importlib
import os
import stat
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxeb.kernels.staging import store

SOURCE = """
import functools
import equinox as eqx
import jax.numpy as jnp
from jaxeb.kernels.staging.compiling import keep_programs_of, quick_jit

TRACES, OFFSET, RULES = [], 0, {"scale": 1}

class Power(eqx.Module):
    x: float
    exponent: int = eqx.field(static=True, default=2)
    after: object = eqx.field(static=True, default=None)

    def value(self):
        return (self.after or jnp.positive)(self.x**self.exponent)

@functools.singledispatch
def sign(power):
    return 1

@quick_jit
def apply(power):
    TRACES.append(1)
    return Power(sign(power) * RULES["scale"] * power.value() + OFFSET, power.exponent)

@quick_jit
def root(matrix):
    TRACES.append(1)
    return jnp.linalg.cholesky(matrix)

def scaler(factor):
    return quick_jit(lambda x: factor * x)

pair = quick_jit(lambda x: x + 1), quick_jit(lambda x: x - 1)
keep_programs_of(__name__)
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXEB_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("JAXEB_CACHE_MB")
    return tmp_path / "cache" / "programs"


@pytest.fixture
def fresh(programs, tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(source=SOURCE):
        (tmp_path / "toy" / "__init__.py").write_text(source)
        importlib.invalidate_caches()
        try:
            return importlib.import_module("toy")
        finally:
            del sys.modules["toy"]

    return load


def square(toy, x=3.0, **fields):
    """The answer, and whether it took a trace."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "toy", toy)
        before = len(toy.TRACES)
        return toy.apply(toy.Power(x, **fields)).x.tolist(), len(toy.TRACES) > before


def test_a_program_is_traced_once_and_kept_privately_with_no_setting_changed(fresh, programs):
    settings = jax.config.values
    assert square(fresh()) == (9, True)
    assert square(fresh(), 4.0) == (16, False)
    assert jax.config.values == settings
    assert [stat.S_IMODE(p.stat().st_mode) for p in (programs, *programs.iterdir())] == [
        0o700,
        0o600,
    ]


def test_a_real_later_process_calls_lapack_whatever_jaxs_own_cache_holds(fresh, programs, tmp_path):
    script = "import numpy as np, toy; print(toy.root(4 * np.eye(2)).sum() + 0, len(toy.TRACES))"

    def run():
        command = [
            sys.executable,
            "-c",
            f"import sys; sys.path.append({str(tmp_path)!r}); {script}",
        ]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    fresh()
    assert run() == ["4.0", "1"]
    # JAX's cache, which the tests turn on, now holds the program and jaxeb's does not.
    next(programs.iterdir()).unlink()
    assert [run(), run()] == [["4.0", "1"], ["4.0", "0"]]


def test_whatever_changes_a_program_gets_another(fresh, monkeypatch):
    square(fresh())
    assert square(fresh(), exponent=3) == (27, True)
    assert square(fresh(), np.array([3.0])) == ([9], True)
    assert square(fresh(), np.float32(3)) == (9, True)
    assert square(fresh(), np.float64(3)) == (9, True)
    assert square(fresh(SOURCE.replace("OFFSET, RULES = [], 0", "OFFSET, RULES = [], 1"))) == (
        10,
        True,
    )
    with jax.enable_x64(False):
        assert square(fresh(), 0.1) == (np.float32(0.1) ** 2, True)
    with jax.default_matmul_precision("highest"):
        assert square(fresh()) == (9, True)
    for name, value in [
        ("jaxeb.kernels.staging.fingerprints._processor", lambda: ["another"]),
        ("jaxeb.kernels.staging.fingerprints._flags", lambda: "--xla_cpu_enable_fast_math=true"),
        ("importlib.metadata.version", lambda _: "99"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(name, value)
            assert square(fresh()) == (9, True)
    assert square(fresh()) == (9, False)


def test_closures_and_lambdas_are_told_apart(fresh, programs):
    for _ in range(2):
        toy = fresh()
        assert [f(5.0) for f in (toy.scaler(2), toy.scaler(3), *toy.pair)] == [10, 15, 6, 4]
        assert len([*programs.iterdir()]) == 4


def test_a_users_function_or_subclass_never_reaches_the_disk(fresh, programs):
    toy = fresh()

    class Power(toy.Power):
        __module__, __qualname__ = "toy", "Power"

        def value(self):
            return -self.x

    assert toy.apply(Power(3.0)).x == -3
    assert square(toy, after=jnp.sqrt) == (3, True)
    assert square(toy, after=lambda x: x + 1) == (10, True)
    assert not any(programs.iterdir())


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda toy: setattr(toy, "OFFSET", 1), 10),
        (lambda toy: toy.RULES.update(scale=2), 18),
        (lambda toy: toy.sign.register(toy.Power, lambda _: -1), -9),
        (lambda toy: setattr(toy.Power, "value", lambda self: self.x), 3),
    ],
    ids=["constant", "registry", "dispatch", "method"],
)
def test_patched_code_neither_reads_nor_writes(fresh, change, expected):
    square(fresh())
    change(toy := fresh())
    assert square(toy) == (expected, True)
    assert square(fresh()) == (9, False)


def test_a_trace_made_under_a_patch_that_was_undone_is_not_kept(fresh):
    toy = fresh()
    toy.OFFSET = 1
    jax.jit(toy.apply)(toy.Power(3.0))
    toy.OFFSET = 0
    square(toy)
    assert square(fresh()) == (9, True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1])),
        lambda path: store.write(path, b"not a program"),
        lambda path: path.chmod(0o666),
    ],
    ids=["empty", "truncated", "flipped", "unloadable", "others may write"],
)
def test_a_damaged_entry_is_replaced(fresh, programs, damage):
    square(fresh())
    damage(next(programs.iterdir()))
    assert [square(fresh()), square(fresh())] == [(9, True), (9, False)]


def test_an_entry_under_anothers_name_is_not_used(fresh, programs):
    square(fresh()), square(fresh(), exponent=3)
    first, second = programs.iterdir()
    first.write_bytes(second.read_bytes())
    assert [square(fresh())[0], square(fresh(), exponent=3)[0]] == [9, 27]


@pytest.mark.parametrize("fault", ["off", "no folder", "shared folder", "full disk"])
def test_without_a_cache_the_answer_is_the_same(fresh, programs, monkeypatch, fault):
    def refuse(*_):
        raise OSError("No space left on device")

    if fault == "off":
        monkeypatch.setenv("JAXEB_CACHE_MB", "0")
    elif fault == "no folder":
        programs.parent.touch()
    elif fault == "shared folder":
        store.folder().chmod(0o777)
    else:
        monkeypatch.setattr(os, "replace", refuse)
    assert [square(fresh()), square(fresh())] == [(9, True)] * 2
    assert not [*programs.glob("*")]


def test_the_least_recently_used_go_first_and_other_files_stay(programs, monkeypatch):
    monkeypatch.setenv("JAXEB_CACHE_MB", "1")
    old, unused, new = (store.folder() / (letter * 64) for letter in "abc")
    content = np.random.default_rng(0).bytes(400_000)
    (programs / "notes").write_bytes(content)
    for age, path in enumerate([old, unused]):
        store.write(path, content)
        os.utime(path, (age, age))
    assert store.read(old) == content
    store.write(new, content)
    assert {*programs.iterdir()} == {old, new, programs / "notes"}


def test_a_limit_that_is_not_a_number_is_refused(programs, monkeypatch):
    monkeypatch.setenv("JAXEB_CACHE_MB", "1GB")
    with pytest.raises(ValueError, match="JAXEB_CACHE_MB must be a whole number"):
        store.folder()
