"""Compares today's code with each release, through the public interface alone. Run `make compat`.

A case is a function in `cases/` that returns what it saw. The release and today's code each run it in a
process of their own, and the two results have to be equal. `case.py` says how to add one.
"""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["NO_GCE_CHECK"] = "true"
