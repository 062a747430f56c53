"""What works with only the core's packages, and what is said of the others."""

import importlib.util
import subprocess
import sys

from tests.support import write_pictures

# It hides the other packages if they are installed, so that this holds in any environment.
PROGRAM = """
import sys

hidden = "cv2 jax lxml matplotlib official orbit pycocotools sentencepiece sklearn"
hidden += " tensorflow_datasets tensorflow_text tf_keras"
sys.modules.update(dict.fromkeys(hidden.split()))

import official_inputs as oi
from official_inputs.cli.main import run
from official_inputs.service import servers

data = sys.argv[1]
fn = oi.InputFn(data, "classification", "train", 2, params={"output_size": 8})
oi.BackupAndResume(fn, "unused"), oi.load, oi.Images, oi.write
assert run(["--help"]) == run(["convert", "--help"]) == 0
assert run(["check", data, "--parser=classification", "--params=output_size=8,aug_crop=false"]) == 0
dispatcher = servers.start_dispatcher(0, None)
servers.start_worker(dispatcher.target.removeprefix("grpc://"), "localhost", 0)
parser, loader = "oi.make_parser('retinanet', {}, 'train')", "oi.Loader(fn, to='jax')"
for feature in ("oi.garden", "oi.Tfds", parser, loader):
    try:
        eval(feature)
    except ModuleNotFoundError as error:
        print(error)
assert run(["train", "--experiment=digits", "--model_dir=unused"]) == 1
"""


def test_the_core_runs_alone_and_names_what_is_missing(tmp_path):
    command = [sys.executable, "-c", PROGRAM, write_pictures(tmp_path / "data", 2)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-4:] == [
        "oi.garden needs tf-models-official, which is not installed. Run `pip install tf-models-official`, "
        "which needs TensorFlow 2.20.",
        "oi.Tfds needs tensorflow-datasets, which is not installed. Run `pip install tensorflow-datasets "
        "importlib_resources`.",
        "The retinanet parser needs tf-models-official, which is not installed. Run `pip install "
        "tf-models-official`, which needs TensorFlow 2.20.",
        "to='jax' needs jax, which is not installed. Run `pip install jax`.",
    ]
    assert done.stderr.splitlines()[-1].startswith("official-inputs train: This needs tf-models-official")


LOADING = """
import sys
import official_inputs as oi

fn = oi.InputFn(sys.argv[1], "classification", "train", 2)
callback = oi.BackupAndResume(fn, "unused")
assert not {"official", "tensorflow_datasets", "tensorflow_text", "tf_keras"} & sys.modules.keys()
if sys.argv[2] == "True":
    import tf_keras

    assert isinstance(fn, tf_keras.utils.experimental.DatasetCreator)
    assert isinstance(callback, tf_keras.callbacks.Callback)
"""


def test_tf_keras_loads_only_when_the_program_imports_it(tmp_path):
    has_it = importlib.util.find_spec("tf_keras") is not None
    subprocess.run(
        [sys.executable, "-c", LOADING, write_pictures(tmp_path / "a", 2), str(has_it)], check=True
    )
