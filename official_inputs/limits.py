"""How large an input may be. All lie far above real data, and past one the input is refused at once."""

from typing import NamedTuple

from official_inputs.problems import Refusal


class Limit(NamedTuple):
    most: int
    what: str

    def refusal(self, place: str, way_out: str) -> Refusal:
        return Refusal(place, f"it has more than {self.most:,} {self.what}, which is the limit", way_out)

    def check(self, count: int, place: str, way_out: str) -> None:
        if count > self.most:
            raise self.refusal(place, way_out)


LINE = Limit(64 * 2**20, "characters in a line")
NESTING = Limit(64, "levels of nesting")
COLUMNS = Limit(20_000, "columns")
RARE_KEYS = Limit(1_000, "keys, of which a line has fewer than one in a hundred")
SHARDS = Limit(99_999, "shards")  # A name has five digits for them.
MEMBER = Limit(2**30, "bytes unpacked")  # Of one file in an archive. A record may have twice that.
CLASSES = Limit(1_000_000, "classes")
CLASS_LINE = Limit(1000, "characters in a line")  # Of a table of mask values.
YAML_VALUES = Limit(1_000_000, "values, with its aliases written out")
TOKENS = Limit(2**22, "tokens")  # In a tokenizer.

# Of a conversion's input, for one task. Each part ends with a short shard, so it should fill several.
PART_MEBIBYTES = 1024
