"""From serialized records to examples. A parser knows nothing of hosts or files."""
