"""Run a module on the simulated device: `python -m tests.simulated_gpu MODULE [its arguments]`."""

import runpy
import sys

from .shim import simulate

if __name__ == "__main__":
    simulate()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
