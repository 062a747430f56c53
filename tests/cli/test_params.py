import pytest
from official.modeling import hyperparams

from official_inputs.files.overrides import read_overrides
from tests.cli.support import run_here


def read_params(text):
    return read_overrides(text, "--params")


FORMS = [
    "output_size=64,aug_crop=false",
    "a=1e-3, b=2.5, c=-1, d=null, e=None, f=,",
    "size=[64, 32],name='a, b',other=\"c=d\"",
    "path=gs://bucket/a.model,here=/data/my vocabulary.txt,kind=sparse",
    "aug.magnitude=9,aug.inner.used=true,size=3",
    "size[1]=2,size[0]=0.5,aug.range[0]=1",
    "schema={a: 1}",
    '{"size": [1, 2], "aug": {"p": 1e-2}}',
    "size: 3\nname: a=b",
]


@pytest.mark.parametrize("text", FORMS)
def test_each_form_is_read_as_model_garden_reads_it(text):
    expected = hyperparams.override_params_dict(hyperparams.ParamsDict(), text, is_strict=False)
    assert read_params(text) == expected.as_dict()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("name: café\r\nrate: 1e-3\r\n".encode(encoding))
    assert read_params(str(tmp_path / "a.yaml")) == {"name": "café", "rate": 0.001}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("size[1]=2", "size lacks some"),
        ("a=1,a.b=2", "a is given both"),
        ("{a: [", "expected"),
        ("absent.yaml", "absent.yaml"),
    ],
)
def test_slips(text, cause):
    with pytest.raises(ValueError, match=f"(?s)^--params.*{cause}"):
        read_params(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.b=1,c=2,a.b=3", "a.b stands twice: in pairs 1 and 3"),
        ("a[0]=1,a[1]=1,a[0]=2", r"a\[0\] stands twice: in pairs 1 and 3"),
        ("a[0]=1,a=[2]", "a stands twice: whole, and by its items"),
        ("a.b=1,a={b: 2}", "a.b stands twice"),
        ("a.b=1,a=2", "a is given both a value and options"),
        ("a={b: 1, b: 2}", "a.b stands twice"),
        ('{"a": 1, "a": 1}', "a stands twice: at line 1, column 2, and at line 1, column 10"),
        ("a:\n  - {}\n  - b: 1\n    'b': 2", r"a\[1\].b stands twice: at line 3, column 5, and at line 4"),
    ],
)
def test_a_key_that_stands_twice_is_refused(text, message):
    with pytest.raises(ValueError, match=f"^--params: {message}"):
        read_params(text)


def test_a_key_may_override_a_merged_one_or_add_to_a_mapping():
    assert read_params("a: &a {b: 1, c: 2}\nd: {<<: *a, b: 3}")["d"] == {"b": 3, "c": 2}
    assert read_params("a.b=1,a={c: 2}") == {"a": {"b": 1, "c": 2}}


def test_a_flag_that_stands_twice_is_refused(ten_records, capsys):
    status, _, err = run_here(capsys, "bench", ten_records, "--params=a=1", "--params=b=2")
    assert (status, "--params is given twice" in err) == (2, True)
