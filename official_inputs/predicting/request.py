"""What the user asks of a trained model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The flags of `predict`, of which `export` has some."""

    model_dir: str
    output: str
    overwrite: bool = False
    imports: Sequence[str] = ()
    inputs: Sequence[str] = ()
    validation: bool = False
    split: str | None = None
    convert: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    experiment: str | None = None
    checkpoint: str | None = None
    batch_size: int | None = None

    # Each kind of task takes only some of the rest, and lists them in `Predictor.options`.
    sheet: str | None = None
    count: int | None = None
    class_names: str | None = None
    bits: int | None = None
    images: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    labels: str | None = None
    top_k: int | None = None
    min_score: float | None = None
    vocabulary: str | None = None


FIELDS = tuple(field.name for field in dataclasses.fields(Request))
TASK_OPTIONS = FIELDS[FIELDS.index("sheet") :]
