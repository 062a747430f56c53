"""Writes other formats as TFRecord files."""

# Each is a module like a command's.
SUBCOMMANDS = (
    "images",
    "coco",
    "voc",
    "csv",
    "criteo",
    "text",
    "parquet",
    "jsonl",
    "webdataset",
    "yolo",
    "segmentation",
    "records",
)
