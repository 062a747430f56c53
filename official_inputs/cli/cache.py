"""Lists what is kept on disk to save time, or clears it.

Usage: official-inputs cache [FOLDER] [--clear=KIND,...|all]

FOLDER is by default $OFFICIAL_INPUTS_CACHE, or ~/.cache/official_inputs. Name another if you gave it
as index=, local_copy= or a decoded cache's folder=. Other programs' files there are left alone.
"""

from absl import flags

from official_inputs.errors import suggestion
from official_inputs.terminal import say


def define_flags(values: flags.FlagValues) -> None:
    meaning = "The kinds to remove, as the list names them: such as decoded,converted. Or all."
    flags.DEFINE_list("clear", None, meaning, flag_values=values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    from official_inputs.files.cache_folder import KINDS
    from official_inputs.inspection import cache_contents

    if arguments[1:]:
        raise flags.Error("Name one folder at most")
    if values.clear == []:
        raise flags.Error("--clear needs kinds, or all")
    if unknown := [kind for kind in values.clear or () if kind not in (*KINDS, "all")]:
        raise flags.Error(f"--clear has no kind {unknown[0]!r}. {suggestion(unknown[0], [*KINDS, 'all'])}")
    folder = cache_contents.folder_to_inspect(arguments[0] if arguments else None)
    if not values.clear:
        say(*cache_contents.listing(folder))
        return
    for line in cache_contents.clear(folder, KINDS if "all" in values.clear else values.clear):
        say(line)
