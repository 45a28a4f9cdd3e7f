"""What forked.py's server does once, so that no command has to."""

import gc
import importlib

from wrongpath.parameters import load_profile
from wrongpath.parameters.uops import uops_for_engine

for name in ("api", "cli.whole", "reports.figures", "machine.symbols", "sampling.sampler"):
    importlib.import_module(f"wrongpath.{name}")
for name in ("jinja2", "matplotlib.backends.backend_pdf", "matplotlib.backends.backend_svg"):
    importlib.import_module(name)
uops_for_engine(load_profile("skylake"))
gc.freeze()
