"""The files that a converter leaves beside its records: class lists, label maps and vocabularies."""

import re

from official.core.config_definitions import DataConfig

from official_inputs.errors import DataError, StorageError
from official_inputs.files.access import status_if_there
from official_inputs.files.finding import find_files


def companion_of(data: DataConfig, suffix: str) -> str | None:
    """The file that has the prefix of `data`'s records and `suffix`, if they and it are there."""
    if not data.input_path or not isinstance(data.input_path, str | list | tuple):
        return None
    try:
        first = find_files(data.input_path, data.get("split"), to_copy=bool(data.get("local_copy")))[0]
    except StorageError:
        raise
    except DataError:  # Evaluating and predicting need no training data.
        return None
    stems = (re.sub(end, "", first) for end in (r"-\d+-of-\d+[^/]*$", r"\.(tf)?records?$"))
    return next((stem + suffix for stem in stems if status_if_there(stem + suffix)), None)
