"""Pipelines and graphs that a release exported, and those that are exported anew."""

import json
import tempfile
import zipfile

import tensorflow as tf

import official_inputs as oi
from compatibility.case import case
from compatibility.data import examples, image_files, numbered
from compatibility.observing import batches, command, host, run


def _loaded(path):
    fn = oi.load(path)
    started = fn.replace(start_step=2)
    return {
        "num_replicas": fn.num_replicas,
        "saved": run(fn, host(0, 1, 2)),
        "moved": run(started, host(1, 2)),
    }


def _save_training(folder):
    fn = oi.InputFn(
        examples.photos(),
        "classification",
        "train",
        4,
        params={"output_size": 16, "aug_crop": False},
        start_step=5,
    )
    oi.save(fn, folder / "train.oi", num_replicas=2)


@case(files=_save_training)
def training(folder):
    return _loaded(folder / "train.oi")


def _export_evaluation(folder):
    flags = ["--parser=translation", "--mode=eval", "--global_batch_size=8", "--bucket_lengths=8,16"]
    command("export", examples.pairs(), *flags, "--num_replicas=2", f"--output={folder}/eval.oi")


@case(files=_export_evaluation)
def evaluation_in_buckets(folder):
    return _loaded(folder / "eval.oi")


@case(may_grow=True)
def saved_anew():
    """The header, and the function that the manual tells users of plain TensorFlow to call."""
    mix = oi.Mix([(numbered.unparsable(), 1), (numbered.other(), 1)])
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/mix.oi"
        oi.save(oi.InputFn(mix, numbered.traced, "train", 8, on_error="skip"), path, num_replicas=4)
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("header.json"))
            archive.extractall(folder)
        pipeline = tf.saved_model.load(folder)
    for file in header["files"].values():
        del file["stamp"][2:]  # The `ctime`, which follows the size and the time since bf81cc3.
    dataset = pipeline.dataset(host=1, num_hosts=2, start_step=1000)
    return {"header": header | {"release": type(header["release"]).__name__}, **batches(dataset, 12)}


def _export_graph(folder):
    flags = ["--parser=click_logs", "--global_batch_size=8", "--host=1", "--num_hosts=2", "--start_step=3"]
    command("export", examples.clicks(), *flags, "--format=graphdef", f"--output={folder}/train.pb")


@case(files=_export_graph)
def graphdef(folder):
    def read(path):
        spec = tf.TensorSpec([4, 39], tf.int32), tf.TensorSpec([4, 39]), tf.TensorSpec([4, 1])
        graph = tf.raw_ops.DatasetFromGraph(graph_def=path.read_bytes())
        return batches(tf.data.experimental.from_variant(graph, spec), 6)

    _export_graph(folder.parent)
    return {"stored": read(folder / "train.pb"), "exported anew": read(folder.parent / "train.pb")}


def _save_images(folder):
    source = oi.Images(image_files.pets())
    oi.save(oi.InputFn(source, image_files.image_number, "train", 4), folder / "pets.oi", num_replicas=2)


@case(files=_save_images, after="3cec985")
def images(folder):
    return _loaded(folder / "pets.oi")
