"""Made-up detection records: coloured rectangles on black."""

import numpy as np
from PIL import Image

from tests.support import encode, example

SIZE = (90, 120)
COLOURS = {1: (255, 0, 0), 2: (0, 255, 0), 7: (0, 0, 255)}


def rectangles(seed):
    """Up to three objects that don't overlap, as `(class, top, left, bottom, right)` in pixels."""
    rng = np.random.default_rng(seed)
    corners = [(int(rng.integers(0, 40)), 40 * n + int(rng.integers(0, 10))) for n in range(3)]
    return [
        (label, y, x, y + int(rng.integers(20, 50)), x + 26)
        for label, (y, x) in zip(COLOURS, corners, strict=True)
    ][: seed % 4]


def scene_record(seed, **changes):
    """A record in Model Garden's layout. `changes` replace features under `image/`, and None removes one."""
    objects, pixels, masks = rectangles(seed), np.zeros((*SIZE, 3), np.uint8), []
    for label, top, left, bottom, right in objects:
        pixels[top:bottom, left:right] = COLOURS[label]
        masks.append(encode(Image.fromarray((pixels == COLOURS[label]).all(2).astype(np.uint8)), "PNG"))
    features = {
        "encoded": encode(Image.fromarray(pixels), "PNG"),
        "format": b"jpeg",
        "source_id": b"%d" % (100 + seed),
    }
    features |= {"height": SIZE[0], "width": SIZE[1]}
    if objects:
        for column, edge in enumerate(("ymin", "xmin", "ymax", "xmax")):
            features[f"object__bbox__{edge}"] = [each[column + 1] / SIZE[column % 2] for each in objects]
        features["object__class__label"] = [each[0] for each in objects]
        features["object__area"] = [500.0] * len(objects)
        features["object__is_crowd"] = [int(n == 2) for n in range(len(objects))]
        features["object__mask"] = masks
    return example(
        **{f"image__{name}": value for name, value in (features | changes).items() if value is not None}
    )
