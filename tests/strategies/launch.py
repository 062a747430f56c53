"""Runs a function of `programs` in one process or several.

TensorFlow's servers listen on every interface, so where the system allows it they get a network of their
own that has only loopback.
"""

import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys

_ISOLATE = ["unshare", "-rn"]
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def free_addresses(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    for each in sockets:
        each.close()
    return addresses


def launch(*arguments, workers=0):
    """What each process returned. With `workers`, they form a cluster through `TF_CONFIG`."""
    can_isolate = (
        shutil.which("unshare") and not subprocess.run([*_ISOLATE, "true"], capture_output=True).returncode
    )
    command = [
        sys.executable,
        "-m",
        __name__,
        str(int(bool(can_isolate))),
        str(workers),
        *map(str, arguments),
    ]
    done = subprocess.run((_ISOLATE if can_isolate else []) + command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    return json.loads(done.stdout)


def _main(isolated, workers, *arguments):
    if int(isolated):
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    cluster = {"worker": free_addresses(int(workers))}
    tasks = [
        {"cluster": cluster, "task": {"type": "worker", "index": index}} for index in range(int(workers))
    ]
    command = [sys.executable, "-m", "tests.strategies.programs", *arguments]
    environments = [os.environ | {"TF_CONFIG": json.dumps(task)} for task in tasks or [{}]]
    processes = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for env in environments]
    try:
        print(
            json.dumps([json.loads(each.communicate(timeout=200)[0].splitlines()[-1]) for each in processes])
        )
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    _main(*sys.argv[1:])
