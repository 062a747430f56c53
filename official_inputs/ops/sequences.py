"""Batches of token ids."""

import tensorflow as tf

from official_inputs.ops.checks import rarely


def padded(rows: tf.RaggedTensor, length: int | None = None, pad_id: int = 0) -> tf.Tensor:
    """The rows filled with `pad_id`, up to `length` or else to the longest. A longer one is cut."""
    # `to_tensor` adds a dozen ops for the shape, which count when the batch is small.
    dense = tf.raw_ops.RaggedTensorToTensor(
        shape=tf.constant([-1, length or -1], tf.int64),
        values=rows.values,
        default_value=tf.constant(pad_id, rows.dtype),
        row_partition_tensors=[rows.row_splits],
        row_partition_types=["ROW_SPLITS"],
    )
    dense.set_shape([None, length])
    return dense


def mask_of(dense: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """For each place in the rows of `dense`, 1 if it is within that row's length, and else 0."""
    return tf.cast(tf.range(tf.shape(dense)[1]) < tf.cast(lengths, tf.int32)[:, None], tf.int32)


def truncated(
    rows: tf.RaggedTensor, limit: int, end_id: int | None, pad_id: int, name: str, *, fill: bool
) -> tf.Tensor:
    """The rows cut to `limit`, and padded to the longest, or with `fill` to `limit`.

    One that ended with `end_id` still does.
    """
    dense = padded(rows, None, pad_id)
    longest = tf.shape(dense)[1]

    def cut() -> tf.Tensor:
        last = dense[:, limit - 1]
        if end_id is not None:
            has_end = tf.gather(rows.values, rows.row_splits[1:] - 1) == end_id
            last = tf.where((rows.row_lengths() > limit) & has_end, end_id, last)
        return _reported(tf.concat([dense[:, : limit - 1], last[:, None]], axis=1), name, limit, longest)

    return tf.cond(longest > limit, rarely(cut), lambda: padded(rows, limit, pad_id) if fill else dense)


def shortened_texts(dense: tf.Tensor, lengths: tf.Tensor, spans: tf.Tensor, limit: int) -> tf.Tensor:
    """Rows of one text or two among special tokens, cut to `limit`. What follows a row's end is arbitrary.

    The longer text loses its end first, as with "longest_first" in Hugging Face's tokenizers. `spans` has,
    for each row, where its first and its second text start and stop.
    """
    longest = tf.shape(dense)[1]

    def cut() -> tf.Tensor:
        start, stop, second_start, second_stop = tf.split(spans, 4, axis=1)
        first, second = stop - start, second_stop - second_start
        room = first + second - tf.maximum(lengths[:, None] - limit, 0)
        half = (room + tf.cast(first > second, tf.int32)) // 2
        kept = tf.minimum(first, tf.maximum(room - second, half))
        places = tf.range(limit)[None]
        places += tf.where(places >= start + kept, first - kept, 0)
        places += tf.where(places >= second_start + room - kept, second - (room - kept), 0)
        return _reported(tf.gather(dense, places, batch_dims=1), "texts", limit, longest)

    return tf.cond(longest > limit, rarely(cut), lambda: dense)


def _reported(cut: tf.Tensor, name: str, limit: int, longest: tf.Tensor) -> tf.Tensor:
    # Only this op counts its own calls. A variable would tie the graph to this process.
    return tf.raw_ops.Print(
        input=cut,
        data=[longest],
        message=f"Warning: {name} of more than max_seq_length={limit} tokens are cut to that. "
        "Later cases are not reported. The length of this one: ",
        first_n=1,
    )


def shifted_right(ids: tf.Tensor, is_later: tf.Tensor, pad_id: int) -> tf.Tensor:
    """Shifts the ids one to the right, as a language model's inputs. Each example then starts with `pad_id`.

    `is_later` is 0 on padding, and wherever an example starts in the middle of a row.
    """
    return tf.where(is_later == 0, pad_id, tf.pad(ids, [[0, 0], [1, 0]], constant_values=pad_id)[:, :-1])
