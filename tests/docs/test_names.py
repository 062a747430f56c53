"""Whatever a page names exists: links, options, arguments and flags. That covers blocks that are not run."""

import ast
import dataclasses
import functools
import inspect
import re
import shlex

import pytest
import tensorflow as tf
from official.core import exp_factory

import official_inputs as oi
from manual import flags
from official_inputs.parsing import parser
from tests.docs.described import all_objects, arguments_of, entries_of, objects_in, options_class
from tests.docs.pages import PAGES, ROOT, blocks_of

# What the manual mentions of other libraries and programs.
FOREIGN = {
    *dir(tf.data.Dataset),
    *("distribute_datasets_from_function", "py_function", "to_hash_bucket_fast"),
    # Keras
    *("class_weight", "image_dataset_from_directory", "mask_zero", "metrics", "steps_per_execution"),
    *("auto_shard_dataset", "weighted_metrics"),
    # Lightning
    *("enable_checkpointing", "max_steps", "val_check_interval"),
    # Model Garden
    *("build_inputs", "input_sharding", "panoptic_deeplab_policy", "reduced_imagenet", "resnet_imagenet"),
    *("use_approx_instance_metrics",),
    # Hugging Face, PyTorch and TFDS
    *("encode_batch",),
    *("group_by_length", "interleave_datasets", "load_dataset", "oxford_iiit_pet", "save_to_disk"),
    *("set_epoch", "split_dataset_by_node", "token_type_ids", "train_test_split", "with_transform"),
    # Columns of a user's own table
    *("class_name", "file_path", "image_name", "year"),
}
# These may also name what is not public.
ABOUT_THE_CODE = ("CONTRIBUTING.md", "architecture.md", "formats.md")
FOREIGN_FLAGS = {"help", "version", "mpi", "pty", "sort"}


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles} | objects_in(
        page
    ).keys()


def test_every_link_leads_somewhere():
    anchors, broken = {page: anchors_of(page) for page in PAGES}, []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = (page.parent / file if file else page).resolve()
            if not target.exists() or (anchor and anchor not in anchors[target]):
                broken.append(f"{page.name}: {file}#{anchor}")
    for path, text in sources("official_inputs").items():
        for file, anchor in re.findall(r"(docs/[\w/-]+\.md)#?([\w-]*)", text):
            if ROOT / file not in anchors or (anchor and anchor not in anchors[ROOT / file]):
                broken.append(f"{path.name}: {file}#{anchor}")
    assert not broken, "\n".join(broken)


def test_every_page_is_listed():
    docs = ROOT / "docs"
    names = {str(page.relative_to(docs)) for page in docs.rglob("*.md")}
    assert set(re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text())) == names
    assert set(re.findall(r"\(([\w/-]+\.md)\)", (docs / "index.md").read_text())) == names - {"index.md"}


@functools.cache
def sources(*folders):
    return {path: path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py")}


@functools.cache
def flags_by_command():
    found = {name: {*flags.flags_of(module), "verbose"} for name, module in flags.commands()}
    found["convert"] = set().union(*(own for name, own in found.items() if name.startswith("convert")))
    return {name: {*own, *(f"no{flag}" for flag in own)} for name, own in found.items()}


def options_of(name):
    return {field.name for field in dataclasses.fields(options_class(name))}


def keys_in(config):
    return {
        name
        for key, value in config.items()
        for name in [key, *((isinstance(value, dict) and keys_in(value)) or [])]
    }


@functools.cache
def settable():
    """The reference's arguments, options, members and flags, and the fields of our experiments' configs."""
    experiments = (
        "small_classifier",
        "small_retinanet",
        "small_segmentation",
        "small_translation",
        "wide_and_deep",
    )
    configs = (exp_factory.get_exp_config(name).as_dict() for name in experiments)
    members = {name.rpartition(".")[2] for name in all_objects()}
    entries = map(entries_of, all_objects().values())
    return FOREIGN.union(members, *entries, *flags_by_command().values(), *map(keys_in, configs))


@functools.cache
def quoted_in_code():
    """The package's strings that are one name: keys of records and of results, choices, and experiments."""
    names = set(re.findall(r'"(\w+)"', "".join(sources("official_inputs").values())))
    # The text parsers put their keys together, as in `inputs_mask`.
    return names | {f"{key}_{name.lstrip('_')}" for key in ("inputs", "targets") for name in names}


@functools.cache
def words_in_code():
    return set(
        re.findall(
            r"\w+", "".join(sources("official_inputs").values()) + (ROOT / "tests/support.py").read_text()
        )
    )


@functools.cache
def all_flags():
    scripts = "".join(sources("benchmarks", "experiments").values())
    return FOREIGN_FLAGS.union(*flags_by_command().values(), re.findall(r'DEFINE_\w+\(\s*"(\w+)"', scripts))


def wrong_in_command(line):
    program, *words = shlex.split(line, comments=True)
    if program != "official-inputs" or words[0].startswith("-"):
        return
    command = " ".join(words[:2]) if " ".join(words[:2]) in flags_by_command() else words[0]
    given = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
    yield from (f"--{flag}" for flag in given.keys() - flags_by_command()[command] - FOREIGN_FLAGS)
    options = options_of(given["parser"]) if given.get("parser") in parser._BUILT_IN else settable()
    yield from set(re.findall(r"(?:^|,)(\w+)=", given.get("params", ""))) - options
    yield from set(re.findall(r"\b([a-z]\w*)[.=:]", given.get("params_override", ""))) - settable()


def wrong_in_python(code):
    nodes = list(ast.walk(ast.parse(code)))
    dicts = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if not re.fullmatch(r"oi(\.\w+)+", name := ast.unparse(call.func)):
            continue
        keywords = {each.arg: each.value for each in call.keywords if each.arg}
        known = arguments_of(functools.reduce(getattr, name.split(".")[1:], oi))
        if not any(each.kind is inspect.Parameter.VAR_KEYWORD for each in known.values()):
            yield from (f"{name}({keyword}=)" for keyword in keywords.keys() - known.keys())
        named = [each.value for each in call.args if getattr(each, "value", None) in parser._BUILT_IN]
        params = call.args[1] if name == "oi.make_parser" else keywords.get("params")
        params = dicts.get(getattr(params, "id", None), params)
        if named and isinstance(params, ast.Dict):
            yield from {key.value for key in params.keys if key} - options_of(named[0])


def wrong_in_prose(prose, own_words):
    """In backticks. `own_words` are those of the page's examples."""
    for span in re.findall(r"`([^`]+)`", prose):
        yield from (
            f"--{flag}" for flag in set(re.findall(r"(?<![\w-])--(\w+)", span)) - all_flags() - own_words
        )
        for name in re.findall(r"\boi((?:\.\w+)+)", span):
            if (
                functools.reduce(lambda owner, part: getattr(owner, part, None), name.split(".")[1:], oi)
                is None
            ):
                yield f"oi{name}"
        if found := re.match(r"((?:task|trainer|fn|source)(?:\.\w+)+|[a-z]\w*(?==|: ))", span):
            yield from set(found[1].split(".")) - {"fn"} - settable() - own_words
        elif re.fullmatch(r"[a-z]+(_[a-z]+)+", span):
            yield from {span} - settable() - quoted_in_code() - own_words


def test_every_option_and_flag_that_a_page_names_exists():
    wrong = []
    for page in PAGES:
        blocks = blocks_of(page)
        code = " ".join(each.code for each in blocks)
        own_words = words_in_code() if page.name in ABOUT_THE_CODE else set(re.findall(r"\w+", code))
        # A benchmark prints that section, from Model Garden's own list.
        prose = re.sub(r"(?s)## Which experiments run.*?\n## ", "", prose_of(page))
        found = set(wrong_in_prose(prose, own_words))
        for block in blocks:
            if block.language == "python":
                found.update(wrong_in_python(block.code))
            elif block.language != "yaml":
                found.update(name for line in block.lines() for name in wrong_in_command(line))
        wrong += [f"{page.name}: {name}" for name in sorted(found)]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("check", "text", "expected"),
    [
        (wrong_in_command, "official-inputs convert csv --input=a --top_k=2", ["--top_k"]),
        (
            wrong_in_command,
            "official-inputs check a --parser=features --params=output_size=8",
            ["output_size"],
        ),
        (wrong_in_command, "official-inputs train --params_override=task.train_data.sed=1", ["sed"]),
        (wrong_in_python, "oi.InputFn(a, 'translation', params={'max_length': 8})", ["max_length"]),
        (wrong_in_python, "oi.Bucket([8], windows=2)", ["oi.Bucket(windows=)"]),
        (
            functools.partial(wrong_in_prose, own_words=set()),
            "`max_length`, `max_seq_length`, `--sheets`, `oi.Image`, `sead=1` and `fn.record_at(0)`",
            ["max_length", "--sheets", "oi.Image", "sead", "record_at"],
        ),
    ],
)
def test_a_name_that_does_not_exist_is_found(check, text, expected):
    assert list(check(text)) == expected
