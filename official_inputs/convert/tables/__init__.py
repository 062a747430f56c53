"""CSV files to records: a layout is found, encodings are learned, and the rows are written."""
