"""The flags that every converter has."""

from absl import flags

from official_inputs.cli.common_flags import define_path


def define_output_flags(values: flags.FlagValues) -> None:
    define_path(values, "output", "The start of the written files' names, such as data/train.")
    shards = "The number of record files. By default one for each 128 MiB."
    flags.DEFINE_integer("num_shards", None, shards, lower_bound=1, flag_values=values)
    flags.DEFINE_bool("overwrite", False, "Replace the files of an earlier run.", flag_values=values)
