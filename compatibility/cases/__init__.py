"""The cases, one module for each subject. A module imports no other, since each has its own cache key."""
