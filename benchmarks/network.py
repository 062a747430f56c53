"""A network with only loopback, for TensorFlow's servers, which listen on every interface."""

import ctypes
import fcntl
import os
import pathlib
import socket
import struct
import sys

_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_ENTERED = "OFFICIAL_INPUTS_OWN_NETWORK"
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def enter_own_network() -> None:
    """Does what `unshare -cn` does, for this process and its children. Call it before any thread starts."""
    if os.environ.get(_ENTERED):
        return
    os.environ[_ENTERED] = "1"
    user, group = os.getuid(), os.getgid()
    if sys.platform != "linux" or ctypes.CDLL(None).unshare(_NEW_USER | _NEW_NETWORK):
        print("No network namespace is allowed here, so servers use this machine's network.", file=sys.stderr)
        return
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, content in maps.items():
        pathlib.Path("/proc/self", name).write_text(content)
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
