"""WebDataset's tar shards to records: their samples are surveyed, and then read again and written."""
