"""All that patches Model Garden's objects while they run: its reader, its tasks' steps, other trainers."""
