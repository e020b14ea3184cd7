"""Importing the package's modules leaves process-wide state unchanged."""

import subprocess
import sys

SCRIPT = """
import gc, importlib, logging, os, pkgutil, random, signal, sys, threading, tracemalloc, warnings
import distributed, formulaic, jinja2, matplotlib, numba, numpy, pandas, pyarrow.compute, pyarrow.parquet
import rich.progress, scipy.stats  # libraries may change state when imported, so they come first

def read_state():
    return {
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "numpy errors": numpy.geterr(),
        "random state": (random.getstate(), numpy.random.get_state()[1].tolist()),
        "signal handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "import system": (list(sys.path), list(sys.meta_path), sys.get_lazy_imports()),
        "runtime": (gc.isenabled(), gc.get_threshold(), sys.getrecursionlimit(), threading.active_count()),
        "log handlers": list(logging.root.handlers),
    }

before = read_state()
tracemalloc.start()
import cleverly
for module in pkgutil.walk_packages(cleverly.__path__, "cleverly."):
    if module.name != "cleverly.evidence.r.host":  # a script for the R environment's Python
        importlib.import_module(module.name)
retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
assert peak_bytes - retained_bytes < 2**22, "freeing a large block raises glibc's mmap threshold"
changed = [name for name, value in read_state().items() if value != before[name]]
assert not changed, changed
"""


def test_importing_every_module_changes_no_global_state():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
