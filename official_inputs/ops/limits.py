"""What the parsers take, and so what the converters write."""

# 512 MiB of colour, where TensorFlow's JPEG decoder and Pillow both stop.
MAX_PIXELS = 2**29 // 3
OVER_THE_LIMIT = f"and the limit is {MAX_PIXELS:,}. Shrink it, or cut it into tiles."
# A normalised box may reach this far outside the image, and is clipped. More is a mistake.
OVERHANG = 0.25
