"""Making `tf.train.Example`s. It needs no TensorFlow, so processes that do it start at once."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from google.protobuf import descriptor_pb2, message_factory, text_format

Feature = tuple[Literal["bytes", "float", "int64"], Iterable[Any]]

_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Wholes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type {
  name: "Feature"
  field { name: "bytes" number: 1 type_name: "Bytes" }
  field { name: "float" number: 2 type_name: "Floats" }
  field { name: "int64" number: 3 type_name: "Wholes" }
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
_Example = message_factory.GetMessages([_DESCRIPTOR])["Example"]


def serialized(features: Mapping[str, Feature]) -> bytes:
    """A serialized `tf.train.Example`. Equal features give equal bytes, and an empty list keeps its kind."""
    example = _Example()
    for key, (kind, values) in features.items():
        stored = getattr(example.features.feature[key], kind)
        stored.SetInParent()
        stored.value.extend(values)
    return example.SerializeToString(deterministic=True)
