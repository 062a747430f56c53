"""Batches of token ids."""

import tensorflow as tf

from official_inputs.ops.checks import rarely


def padded(rows: tf.RaggedTensor, length: int | None = None) -> tf.Tensor:
    """The rows filled with zeros, up to `length` or else to the longest."""
    # `to_tensor` adds a dozen ops for the shape, which count when the batch is small.
    dense = tf.raw_ops.RaggedTensorToTensor(
        shape=tf.constant([-1, length or -1], tf.int64),
        values=rows.values,
        default_value=tf.zeros([], rows.dtype),
        row_partition_tensors=[rows.row_splits],
        row_partition_types=["ROW_SPLITS"],
    )
    dense.set_shape([None, length])
    return dense


def truncated(rows: tf.RaggedTensor, limit: int, eos_id: int, name: str, *, fill: bool) -> tf.Tensor:
    """The rows cut to `limit`, and padded to the longest, or with `fill` to `limit`.

    One that ended with `eos_id` still does.
    """
    dense = padded(rows)
    longest = tf.shape(dense)[1]

    def cut() -> tf.Tensor:
        lengths = rows.row_lengths()
        loses_end = (lengths > limit) & (tf.gather(rows.values, rows.row_splits[1:] - 1) == eos_id)
        last = tf.where(loses_end, eos_id, dense[:, limit - 1])
        # Only this op counts its own calls. A variable would tie the graph to this process.
        return tf.raw_ops.Print(
            input=tf.concat([dense[:, : limit - 1], last[:, None]], axis=1),
            data=[longest],
            message=f"Warning: {name} of more than max_seq_length={limit} tokens are cut to that. "
            "Later cases are not reported. The length of this one: ",
            first_n=1,
        )

    return tf.cond(longest > limit, rarely(cut), lambda: padded(rows, limit) if fill else dense)


def shifted_right(ids: tf.Tensor, positions: tf.Tensor | None, eos_id: int) -> tf.Tensor:
    """Shifts the ids one to the right, as a language model's inputs. Each example then starts with 0."""
    earlier = tf.pad(ids, [[0, 0], [1, 0]])[:, :-1]
    if positions is not None:
        return tf.where(positions == 0, 0, earlier)
    return tf.where((ids == 0) & (earlier == eos_id), 0, earlier)
