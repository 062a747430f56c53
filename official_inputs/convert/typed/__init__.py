"""`convert parquet` and `convert jsonl`: tables whose files say what type each value has."""
