"""Builds the index of TFRecord files, or of a folder or list of images, ahead of time.

Usage: official-inputs index FILES... [--index=FOLDER]

FILES are paths, patterns, name@N or folders. For a cluster, run this once with a folder that all hosts
can read, and give them the same folder as index= or OFFICIAL_INPUTS_CACHE.
"""

from absl import flags

from official_inputs.cli.common_flags import (
    define_cluster,
    define_convert,
    define_path,
    define_split,
    mapping_in,
    require_matches,
)
from official_inputs.errors import counted
from official_inputs.terminal import say


def define_flags(values: flags.FlagValues) -> None:
    folder = "The folder for the index. By default $OFFICIAL_INPUTS_CACHE, or ~/.cache/official_inputs."
    define_path(values, "index", folder)
    define_split(values)
    define_convert(values)
    define_cluster(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if not arguments:
        raise flags.Error("Name the files to index")
    require_matches(*arguments)
    from official_inputs.files.finding import find_files
    from official_inputs.files.index_folder import IndexFolder
    from official_inputs.files.spreading import on_cluster
    from official_inputs.sources.opening import IMAGES, Input
    from official_inputs.sources.tfrecords import store_seek_tables

    folder, given = IndexFolder(values.index), Input(arguments, values.split, mapping_in(values, "convert"))
    if not given.is_records:
        if values.index:
            raise flags.Error("--index goes with records. For other data, set OFFICIAL_INPUTS_CACHE")
        if values.cluster:
            raise flags.Error("--cluster indexes records. For other data, use `convert --cluster`")
        count = counted(len(given.open()), "image" if given.format == IMAGES else "record")
        say(f"Indexed {count}, into {folder.folder}")
        return
    given.check_records()
    with on_cluster(values.cluster):
        indexes = folder.indexes(find_files(arguments, values.split or "all"))
    if folder.write_failure:
        raise ValueError(f"{folder.write_failure} Give --index a folder that you can write to.")
    store_seek_tables(indexes)
    records = sum(index.num_records for index in indexes)
    say(f"Indexed {counted(records, 'record')} in {counted(len(indexes), 'file')}, into {folder.folder}")
