"""A run that changes: its stages, what a change or a resume makes of them, and their pipeline."""
