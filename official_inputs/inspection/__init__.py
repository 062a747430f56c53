"""Looking at data before training: checking it, previewing it and timing its pipeline."""
