"""What `classification` does to a photo by default, for peers that have no TensorFlow."""

import numpy as np

MEAN = np.array([123.675, 116.28, 103.53], np.float32)
STDDEV = np.array([58.395, 57.12, 57.375], np.float32)
AREA, ASPECT_RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
SHORT_SIDE = 288  # Of photos that are decoded once.


def random_crop(
    height: int, width: int, area: tuple[float, float], aspect_ratio: tuple[float, float]
) -> tuple[int, int, int, int]:
    """The top, left, height and width of a crop, drawn as TensorFlow does. Numba can compile it.

    Its height is uniform. In torchvision's, which the peers draw by themselves, the area is.
    """
    ratio = np.random.uniform(aspect_ratio[0], aspect_ratio[1])
    whole = np.sqrt(height / ratio * width)
    most = min(whole * np.sqrt(area[1]), height, width / ratio)
    side = np.random.uniform(min(whole * np.sqrt(area[0]), most), most)
    rows, columns = round(side), round(side * ratio)
    return np.random.randint(height - rows + 1), np.random.randint(width - columns + 1), rows, columns
