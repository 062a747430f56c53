"""Tries the two promises to the users of each release on today's code. Run `make compat`.

- Its docs' programs keep working. `tests/docs/released.py` runs them, and `breaks.py` lists the exceptions.
- What it stored opens. A case is a function in `cases/` that returns what it saw. The release and today's
  code each run it in a process of their own, and the results have to be equal. `case.py` says how to add one.
"""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["NO_GCE_CHECK"] = "true"
