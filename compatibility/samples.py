"""Writes a tiny file of each stored format into the folder that is its argument, for tests/released/.

Some formats hold the absolute paths of their data. So the data lies at `DATA`, on any machine.
"""

import pathlib
import shutil
import sys
import tempfile

import tensorflow as tf

import official_inputs as oi
from compatibility import converters
from compatibility.data import numbered
from compatibility.observing import command
from compatibility.processes import refuse_other_copies

DATA = "ram://released/data"
# Long blocks, whose tables hold only a few numbers.
HUGE_BLOCK_BYTES = 200_000


def write_data(folder: pathlib.Path) -> None:
    numbered.write_numbered(DATA, [4, 6])
    folder.mkdir()
    for name in ("part-000", "part-001"):
        tf.io.gfile.copy(f"{DATA}/{name}", str(folder / name))


def write_seek_tables(folder: pathlib.Path) -> None:
    """Without their data and its index, which are too large to keep."""
    folder.mkdir()
    with tempfile.TemporaryDirectory() as index:
        source = oi.TFRecords(numbered.huge(), index=index, block_bytes=HUGE_BLOCK_BYTES)
        oi.InputFn(source, None, "eval", 4)()
        for table in pathlib.Path(index).glob("*.table.oi-index"):
            shutil.copy(table, folder)


def write_checkpoints(folder: pathlib.Path) -> None:
    from compatibility.training import garden_train, keras_fit  # A lean install reads the samples too.

    keras_fit(DATA, folder / "keras_backup", stop_after=7, start_step=100)
    garden_train(DATA, folder / "model_dir", 6)
    # TensorBoard's files are no format of ours, and have the machine's name.
    shutil.rmtree(folder / "model_dir/train")


def main(folder: pathlib.Path) -> None:
    folder.mkdir()
    write_data(folder / "data")
    command("index", DATA, f"--index={folder}/index")
    write_seek_tables(folder / "seek_tables")
    oi.save(oi.InputFn(DATA, numbered.to_number, "train", 4), folder / "pipeline.oi", num_replicas=2)
    command("export", DATA, "--global_batch_size=4", "--format=graphdef", f"--output={folder}/graph.pb")
    (folder / "check.json").write_text(command("check", DATA, "--json"))
    write_checkpoints(folder)
    for convert in converters.ALL:
        convert(folder / "converted" / convert.__name__)
    # A SentencePiece model takes 240 KB, and one is enough to check a stamp against.
    (folder / "converted/packed_text/train.model").unlink()
    refuse_other_copies()


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
