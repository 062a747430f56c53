"""Runs the servers of a tf.data service.

---

**The servers listen on every network interface and have no authentication.** Whoever can reach one can run
code and read files as its user. TensorFlow can't limit them to one machine, so none starts without
`--open_to_network`. Keep them behind a firewall. See docs/guides/parse-on-other-machines.md.

Each prints one line when it is ready, which ends as in `is ready at node1:5050`. It ends with status 0 on
SIGTERM or Ctrl-C.
"""

# Each is a module like a command's.
SUBCOMMANDS = ("dispatcher", "worker", "local")
