"""`InputFn.preprocess`: an image parser's way in prediction, for files' bytes in place of records."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from official_inputs.errors import as_mapping
from official_inputs.files.image_keys import IMAGE_KEY
from official_inputs.modes import Mode
from official_inputs.ops.as_converted import as_converted, stretched
from official_inputs.ops.examples import example_with
from official_inputs.parsing.chains import Chain, ChainLink
from official_inputs.parsing.parser import Parser, for_sample, image_function_of, make_parser, shrinking
from official_inputs.prepare.writing import record_of


def preprocessor(
    parser: Any,
    params: Mapping[str, Any] | None,
    mode: Mode = Mode.PREDICT,
    bits: int | None = None,
    short_side: int | None = None,
) -> Callable[..., Any]:
    """Makes the preprocessing for serving a model of images.

    Args:
        parser: A name, or a `Parser` that begins with a built-in one for images.
        params: The options of one that is given by name.
        mode: What a `Parser` was made for.
        bits: The depth from which 16-bit images are stretched.
        short_side: That of the decoded cache that the model was trained through.

    Returns:
        A traced function from a vector of files' bytes to a batch.
    """
    if isinstance(parser, str):
        parser = make_parser(parser, params_for_files(as_mapping("params", params or {})), Mode.PREDICT)
    elif mode is not Mode.PREDICT:
        raise ValueError(
            f"preprocess can't tell what this parser, made for {mode}, would do in prediction. Give the "
            "parser by name, or call preprocess on an InputFn for Mode.PREDICT."
        )
    if not isinstance(parser, Parser) or not image_function_of(parser):
        raise ValueError(
            "preprocess takes image files, so it needs a parser that begins with a built-in one for images."
        )
    parser = shrinking(for_sample(parser, lambda: [record_of({IMAGE_KEY: b""})]), short_side)
    assert parser.each
    each, batch = ChainLink(parser.each), Chain.of(parser.batch)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)], autograph=False)
    def one(encoded: tf.Tensor, number: tf.Tensor) -> Any:
        encoded = stretched(encoded, bits) if bits and bits < 16 else encoded
        return each(
            example_with(IMAGE_KEY, as_converted(encoded)), seed=tf.zeros([2], tf.int64), record_id=number
        )

    specs = tf.nest.map_structure(tf.type_spec_from_value, one.get_concrete_function().structured_outputs)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "encoded")], autograph=False)
    def preprocess(encoded: tf.Tensor) -> Any:
        numbers = tf.range(tf.size(encoded, tf.int64))
        stacked = tf.map_fn(lambda pair: one(*pair), (encoded, numbers), fn_output_signature=specs)
        return batch(stacked, seed=tf.zeros([2], tf.int64), record_id=numbers) if batch else stacked

    return preprocess


def params_for_files(params: Mapping[str, Any]) -> dict[str, Any]:
    """Without the options that say how records hold their image, or that augment in prediction."""
    options = {
        name: value
        for name, value in params.items()
        if name not in ("image_field_key", "raw_shape", "augment")
    }
    if feature := options.get("image_feature"):
        options["image_feature"] = {**as_mapping("image_feature", feature), "feature_name": IMAGE_KEY}
    return options
