import subprocess
import sys


def test_the_annotated_shapes_are_the_true_ones():
    """The checks must be in place before jaxeb is imported, so they get a process of their own."""
    command = [sys.executable, "-B", "-m", "tests.kernels.shape_checks"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    faults, _, control = printed.partition("A wrong shape is seen:")
    assert faults == "" and "spectrum: matrix" in control
