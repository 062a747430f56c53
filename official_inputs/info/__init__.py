"""What do the labels and ids of a set mean? `DataInfo`, and the files that hold it beside the records."""
