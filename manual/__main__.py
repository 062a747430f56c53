"""`python -m manual` writes docs/reference, and fails if something there has no description."""

import sys

from manual.reference import FOLDER, pages

found = pages()
FOLDER.mkdir(exist_ok=True)
for name, page in found.items():
    (FOLDER / name).write_text(page.text())
missing = [name for page in found.values() for name in page.undescribed]
sys.exit("These have no description:\n  " + "\n  ".join(missing) if missing else 0)
