"""Making `tf.train.Example`s. It needs no TensorFlow, so processes that do it start at once."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format

from official_inputs.files.values import Values, values_of

__all__ = ["Example", "floats", "record_of", "strings", "wholes"]

_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Wholes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float_list" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: "Wholes" oneof_index: 0 }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "FeatureEntry" }
  nested_type {
    name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" }
  }
}
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""
_DESCRIPTOR = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
Example = message_factory.GetMessages([_DESCRIPTOR])["Example"]
_WORDS = {"bytes": "text or bytes", "float": "floats", "int64": "whole numbers"}
_PLAIN, _PLAIN_KEYS = {Values, bytes, str, int, float, list}, {str}


def floats(values: Any) -> Values:
    return Values("float", values)


def wholes(values: Any) -> Values:
    return Values("int64", values)


def strings(values: Any) -> Values:
    return Values("bytes", values_of(list(values)).values)


def record_of(example: Mapping[str, Any], kinds: dict[str, str] | None = None) -> bytes:
    """A dict as a serialized `tf.train.Example`. Equal dicts give equal bytes.

    `kinds` keeps each key's kind from one example to the next, since no parser reads a key that has two.
    """
    message, kinds = Example(), {} if kinds is None else kinds
    features = message.features.feature
    for key, value in _flattened(example).items():
        try:
            given = value if type(value) is Values else values_of(value)
            if kinds.get(key) != (kind := given.kind):
                kind = _agreed(key, kind, kinds)
            feature = features[key]
            if kind:
                stored = getattr(feature, f"{kind}_list")
                stored.SetInParent()
                stored.value.extend(given.values)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"key {key!r}: {error}") from None
    return message.SerializeToString(deterministic=True)


def _flattened(example: Mapping[str, Any]) -> Mapping[str, Any]:
    """`example` without its Nones, and with `{"a": {"b": 1}}` as `{"a/b": 1}`."""
    if _PLAIN.issuperset(map(type, example.values())) and _PLAIN_KEYS.issuperset(map(type, example)):
        return example
    flat: dict[str, Any] = {}
    for key, value in example.items():
        if not isinstance(key, str):
            raise ValueError(f"key {key!r}: a key has to be a string.")
        if isinstance(value, Mapping):
            entries = {f"{key}/{inner}": each for inner, each in _flattened(value).items()}
        else:
            entries = {} if value is None else {key: value}
        if twice := entries.keys() & flat.keys():
            raise ValueError(f"key {min(twice)!r}: it is there twice, once from a nested dict. Rename one.")
        flat |= entries
    return flat


def _agreed(key: str, kind: str | None, kinds: dict[str, str]) -> str | None:
    """The kind to store. An empty list, and whole numbers among floats, take that of earlier examples."""
    if kind is None:
        return kinds[key]
    earlier = kinds.setdefault(key, kind)
    if earlier == kind or (earlier, kind) == ("float", "int64"):
        return earlier
    if "bytes" in (earlier, kind):
        advice = "Give it one type in all, and None where it has no value."
    else:
        advice = "Make them floats from the first example on."
    raise ValueError(f"it holds {_WORDS[kind]}, but earlier examples have {_WORDS[earlier]} there. {advice}")
