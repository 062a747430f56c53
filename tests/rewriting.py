import os
import shutil
import time

from tests.support import write_records


def rewrite_in_disguise(path, records, *, by_renaming=False):
    """Gives a file other records, and keeps its size and its time."""
    before, new = os.stat(path), write_records(f"{path}.new", records)
    assert os.path.getsize(new) == before.st_size
    time.sleep(0.02)  # Times move in ticks.
    (os.replace if by_renaming else shutil.copyfile)(new, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
