"""Model Garden's keys for the features that hold an image and its labels."""

IMAGE_KEY, LABEL_KEY, CLASS_NAME_KEY = "image/encoded", "image/class/label", "image/class/text"
IMAGE_KEYS = (IMAGE_KEY, "image")  # The second is TFDS's.
# With their types in a schema.
IMAGE_FEATURES = {
    IMAGE_KEY: "string",
    "image/format": "string",
    "image/filename": "string",
    "image/width": "int64",
    "image/height": "int64",
}
