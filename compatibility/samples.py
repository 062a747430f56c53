"""Writes a tiny file of each stored format into the folder that is its argument, for tests/released/.

Some formats hold the absolute paths of their data. So the data lies at `DATA`, on any machine.
"""

import json
import pathlib
import shutil
import sys
import tempfile

import tensorflow as tf

import official_inputs as oi
from compatibility import converters
from compatibility.data import examples, numbered
from compatibility.observing import command
from compatibility.processes import refuse_other_copies
from compatibility.releases import runs_code_after

DATA = "ram://released/data"
CLICKS = "ram://released/clicks"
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


def write_column(folder: pathlib.Path) -> None:
    """Without its data and their index, like the seek tables."""
    folder.mkdir()
    with tempfile.TemporaryDirectory() as index:
        oi.TFRecords(numbered.patients(), index=index).column("patient")
        for column in pathlib.Path(index).glob("*.column.oi-index"):
            shutil.copy(column, folder)


def write_states(folder: pathlib.Path) -> None:
    from compatibility.keras_3 import keras_3_fit

    keras_3_fit(DATA, folder / "keras_3_backup", stop_after=7, start_step=100)
    loader = oi.Loader(oi.InputFn(DATA, numbered.to_number, "train", 4, start_step=100))
    next(loader)
    (folder / "loader_state.json").write_text(json.dumps(loader.state_dict()))


def write_model_folder(folder: pathlib.Path) -> None:
    """Two steps of a tiny model, which holds a fifth of `clicks` out. Its predictions name those."""
    shutil.copytree(examples.clicks(), folder)
    tf.io.gfile.copy(str(folder / "clicks"), CLICKS)
    tiny = "trainer.train_steps=2,task.model.embedding_dim=1,task.model.hidden_units=[1]"
    run = ["--experiment=wide_and_deep", f"--train_data={CLICKS}", f"--model_dir={folder}/run"]
    command("train", *run, "--mode=train", f"--params_override={tiny}")
    command("predict", "--validation", f"--model_dir={folder}/run", f"--output={folder}/held.csv")
    shutil.rmtree(folder / "run/train")


def main(folder: pathlib.Path) -> None:
    folder.mkdir()
    write_data(folder / "data")
    command("index", DATA, f"--index={folder}/index")
    write_seek_tables(folder / "seek_tables")
    oi.save(oi.InputFn(DATA, numbered.to_number, "train", 4), folder / "pipeline.oi", num_replicas=2)
    command("export", DATA, "--global_batch_size=4", "--format=graphdef", f"--output={folder}/graph.pb")
    (folder / "check.json").write_text(command("check", DATA, "--json"))
    write_checkpoints(folder)
    conversions = list(converters.OF_EVERY_RELEASE)
    if runs_code_after("3cec985"):
        conversions += converters.AFTER_3CEC985
        write_column(folder / "column")
        write_states(folder)
        write_model_folder(folder / "model_folder")
        oi.TFRecords(DATA, local_copy=folder / "local_copy")
    for convert in conversions:
        convert(folder / "converted" / convert.__name__)
    # A SentencePiece model takes 240 KB, and one is enough to check a stamp against.
    (folder / "converted/packed_text/train.model").unlink()
    refuse_other_copies()


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
