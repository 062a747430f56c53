import pytest
from official.modeling import hyperparams

from official_inputs.cli.params import read_params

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
    with pytest.raises(ValueError, match=f"(?s)--params must be a list.*gave: .*{cause}"):
        read_params(text)
