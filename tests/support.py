"""Made-up data, and simulated hosts."""

import io
import itertools
import re

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import official_inputs as oi
from official_inputs.compat.tensorflow import graphs_in
from official_inputs.files import retrying
from official_inputs.input_fn import pipeline_of
from official_inputs.order.steps import Host
from official_inputs.parsing.built_in import ImageFunction

retrying.WAITS = (0.01, 0.02, 0.07, 0.2)  # Before any reader is traced.


def with_grappler(*values, id=None):
    """One case of a parametrized test, with the marker `grappler`."""
    return pytest.param(*values, marks=pytest.mark.grappler, id=id)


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


def callbacks_in(dataset):
    """The names of our calls into Python."""
    return {
        name
        for graph in graphs_in(dataset)
        for name in re.findall(r"\[the ([a-z ]+) of official_", graph.SerializeToString().decode("latin-1"))
    }


def assert_same_bytes(found, expected):
    def described(value):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()

    assert tf.nest.map_structure(described, found) == tf.nest.map_structure(described, expected)


def image_parser(parse, **declared):
    """A parser that declares what an image parser can. `parse` gets a batch's `Inputs`."""
    return oi.Parser(each=ImageFunction(parse=lambda inputs, _: parse(inputs), decode=None, **declared))


def _hosts_are_alike(fn):
    if not isinstance(fn, oi.InputFn) or isinstance(fn.source, oi.Stream):
        return False
    settings = pipeline_of(fn).settings
    return not settings.cache and not settings.service


def _from_one_trace(fn, hosts, replicas, starts, limit):
    """The batches of every host from every start, by the trace that a large pod's hosts share."""
    pipeline, cases = pipeline_of(fn).from_step(min(starts)), list(itertools.product(starts, range(hosts)))
    traced = pipeline._for_any_of(hosts, replicas)

    @tf.autograph.experimental.do_not_convert
    def labelled(case, pair):
        own = traced(pair[1], pair[0]).take(limit or -1)
        return tf.data.Dataset.zip(tf.data.Dataset.from_tensors(case).repeat(), own)

    # One iterator for them all, since starting one costs half as much as tracing.
    dataset = tf.data.Dataset.from_tensor_slices(np.array(cases, np.int64)).enumerate().flat_map(labelled)
    options = pipeline.finished(dataset, Host(0, hosts, replicas), None).options()
    given = [[] for _ in cases]
    for case, batch in dataset.with_options(options).as_numpy_iterator():
        given[case].append(batch)
    return [given[first : first + hosts] for first in range(0, len(cases), hosts)]


def _as_steps(per_host, replicas):
    assert len({len(given) for given in per_host}) == 1, "The hosts got different numbers of batches."
    slices = [batch for turn in zip(*per_host, strict=True) for batch in turn]
    assert len(slices) % replicas == 0, "The replicas got different numbers of batches."
    return [slices[start : start + replicas] for start in range(0, len(slices), replicas)]


def steps_from(fn, starts, hosts=1, replicas_per_host=1, limit=None):
    """`steps` from each of `starts`, for the price of one pipeline. Not for a Stream, cache or service."""
    replicas = hosts * replicas_per_host
    assert _hosts_are_alike(fn)
    runs = _from_one_trace(fn, hosts, replicas, starts, limit and limit * replicas_per_host)
    return [_as_steps(per_host, replicas) for per_host in runs]


def steps(fn, hosts=1, replicas_per_host=1, limit=None, *, singly=False):
    """Each step's batches, in the order in which Keras joins them: slice `k` comes from host `k % hosts`.

    The hosts share a trace where they can. With `singly`, each calls `fn`, as in a user's program.
    """
    if hosts > 1 and not singly and _hosts_are_alike(fn):
        return steps_from(fn, [fn.start_step], hosts, replicas_per_host, limit)[0]
    replicas = hosts * replicas_per_host
    contexts = [tf.distribute.InputContext(hosts, host, replicas) for host in range(hosts)]
    return _as_steps([batches(fn(each), limit and limit * replicas_per_host) for each in contexts], replicas)


def joined(step):
    return tf.nest.map_structure(lambda *slices: np.concatenate(slices), *step)
