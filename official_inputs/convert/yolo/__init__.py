"""YOLO datasets to annotated images: a layout is found, images are paired with labels, and those are read."""
