"""Made-up data, and simulated hosts."""

import io
import itertools

import numpy as np
import tensorflow as tf
from PIL import Image


def write_records(path, records, compression=None):
    tf.io.gfile.makedirs(str(path).rpartition("/")[0])
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return str(path)


def numbered(number):
    """A record that holds its own number, and whose length varies."""
    return b"%d" % number + b" " * (number * 7 % 5)


def write_numbered(folder, counts, compression=None, first=0):
    """Files with `counts` records, numbered on from `first`."""
    numbers = itertools.count(first)
    for file, count in enumerate(counts):
        write_records(
            f"{folder}/part-{file:03}", map(numbered, itertools.islice(numbers, count)), compression
        )
    return str(folder)


def to_number(records):
    return tf.strings.to_number(tf.strings.strip(records), tf.int64)


def example(**features):
    """A serialized `tf.train.Example`. In a name, `__` stands for `/`."""
    proto = tf.train.Example()
    for name, value in features.items():
        values = value if isinstance(value, list) else [value]
        feature = proto.features.feature[name.replace("__", "/")]
        kind = {bytes: "bytes_list", float: "float_list"}.get(
            type(values[0]) if values else int, "int64_list"
        )
        getattr(feature, kind).value.extend(values)
    return proto.SerializeToString()


def picture(seed, height=48, width=64):
    """A smooth colour image that no flip or shift leaves the same."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encode(image, image_format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def image_record(encoded, label=0):
    return example(image__encoded=encoded, image__class__label=label)


def write_pictures(path, count, classes=10):
    images = (encode(picture(n, 40 + n % 17, 40 + n % 23)) for n in range(count))
    return write_records(path, (image_record(image, n % classes) for n, image in enumerate(images)))


def batches(dataset, limit=None):
    return list(itertools.islice(dataset.as_numpy_iterator(), limit))


def steps(fn, hosts=1, replicas_per_host=1, limit=None):
    """Each step's batches, in the order in which Keras joins them: slice `k` comes from host `k % hosts`."""
    contexts = [tf.distribute.InputContext(hosts, host, hosts * replicas_per_host) for host in range(hosts)]
    per_host = [batches(fn(context), limit and limit * replicas_per_host) for context in contexts]
    assert len({len(given) for given in per_host}) == 1, "The hosts got different numbers of batches."
    slices = [batch for turn in zip(*per_host, strict=True) for batch in turn]
    replicas = hosts * replicas_per_host
    assert len(slices) % replicas == 0, "The replicas got different numbers of batches."
    return [slices[start : start + replicas] for start in range(0, len(slices), replicas)]


def joined(step):
    return tf.nest.map_structure(lambda *slices: np.concatenate(slices), *step)
