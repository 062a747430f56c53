"""The flags that change images' pixels."""

from absl import flags


def define_bits_flag(values: flags.FlagValues) -> None:
    bits = "How many bits the 16-bit images use, such as 12. They are stretched to the whole range."
    flags.DEFINE_integer("bits", None, bits, lower_bound=1, upper_bound=16, flag_values=values)


def define_shrinking_flags(values: flags.FlagValues) -> None:
    side = "Shrinks each larger image to this short side, and writes it as JPEG. Others stay as they are."
    flags.DEFINE_integer("short_side", None, side, lower_bound=1, flag_values=values)
    quality = (
        "Writes every image as JPEG of this quality, from 1 to 100. Without it, those that shrink get 90."
    )
    flags.DEFINE_integer("quality", None, quality, lower_bound=1, upper_bound=100, flag_values=values)
