"""Made-up segmentation records, in which a pixel's colour tells its label."""

import numpy as np
from PIL import Image

from tests.support import encode, example

# By label. Black is left for padding.
COLOURS = np.array([(60, 60, 60), (255, 0, 0), (0, 255, 0), (0, 0, 255)], np.uint8)
MASK_KEY = "image__segmentation__class__encoded"


def labels_of(seed, height=40, width=56):
    """Blocks of labels, which no flip or shift leaves the same."""
    coarse = np.random.default_rng(seed).integers(0, len(COLOURS), (3, 4), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.NEAREST))


def png(pixels):
    return encode(Image.fromarray(pixels), "PNG")


def mask_record(labels, **changes):
    """A record in Model Garden's layout. Ignored pixels are blue. In `changes`, None removes a feature."""
    features = {"image__encoded": png(COLOURS.take(labels, 0, mode="clip")), MASK_KEY: png(labels)}
    features |= {"image__height": labels.shape[0], "image__width": labels.shape[1]} | changes
    return example(**{name: value for name, value in features.items() if value is not None})
