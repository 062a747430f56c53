"""Random histories of changes, kills and host counts."""

import itertools
import random

import numpy as np
import pytest

import official_inputs as oi
from official_inputs.frameworks.resuming import resume
from tests.support import numbered, steps, to_number, write_records

STEPS, FILE_RECORDS = 48, 13
PARSER = oi.Parser(each=lambda record, seed: (to_number(record), seed[0]))


def source(folder, number, files):
    """Source `number` holds the numbers from `1000 * number`. A later file may sort before an earlier one."""
    paths = []
    for file in range(files):
        path = folder / f"{number}-{file * 3 % 5}-{file}"
        if not path.exists():
            first = 1000 * number + file * FILE_RECORDS
            write_records(path, map(numbered, range(first, first + FILE_RECORDS)))
        paths.append(str(path))
    return oi.TFRecords(paths)


def history_of(seed):
    """For each step at which something happens, the batch size, the weights and the files from then on."""
    rng = random.Random(seed)
    now = {"size": 6, "weights": [1, 0, 0] if seed % 2 else [2, 1, 0], "files": [2, 1, 1]}
    history = {0: now}
    for step in sorted(rng.sample(range(1, STEPS - 12), 5)):
        now, kind = dict(now), rng.choice(["size", "files", "files", "weights"])
        if kind == "size":
            now["size"] = rng.choice([each for each in (4, 6, 8, 12) if each != now["size"]])
        elif kind == "weights":
            now["weights"] = rng.choice([[1, 1, 0], [0, 3, 1], [1, 2, 5], [1, 0, 0], [0, 0, 1]])
        else:
            grown = rng.choice(np.flatnonzero(now["weights"]))
            now["files"] = [count + (number == grown) for number, count in enumerate(now["files"])]
        history[step] = now
    return history


def data_of(folder, state):
    sources = [source(folder, number, files) for number, files in enumerate(state["files"])]
    return sources[0] if state.get("plain") else oi.Mix(zip(sources, state["weights"], strict=True))


def rows_of(found):
    """Each step as a sorted list of pairs of a record and its seed."""
    return [sorted(itertools.chain(*(zip(*batch, strict=True) for batch in step))) for step in found]


@pytest.mark.parametrize("seed", [0, 3])
def test_each_record_comes_once_in_each_epoch_of_its_source(seed, tmp_path, small_pool):
    history, rng = history_of(seed), random.Random(seed)
    for state in itertools.takewhile(lambda state: state["weights"] == [1, 0, 0], history.values()):
        state["plain"] = True
    options = {"seed": seed, "cache": seed == 3}
    fn = oi.InputFn(data_of(tmp_path, history[0]), PARSER, "train", 6, **options)
    for step, state in list(history.items())[1:]:
        fn = fn.changed_at(step, global_batch_size=state["size"], source=data_of(tmp_path, state))
    unbroken = steps(fn, limit=STEPS)

    # An epoch has the records that its source had at the step of its first.
    owed = [set(), set(), set()]
    for step, ((numbers, _),) in enumerate(unbroken):
        state = history[max(each for each in history if each <= step)]
        assert len(numbers) == state["size"]
        for number in numbers:
            own, first = number // 1000, number // 1000 * 1000
            assert state["weights"][own]
            owed[own] = owed[own] or set(range(first, first + FILE_RECORDS * state["files"][own]))
            owed[own].remove(number)
    seeds = np.concatenate([step[0][1] for step in unbroken])
    assert len(set(seeds)) == len(seeds)
    for step in rng.sample(range(STEPS), 3):
        named = [int(path[-1]) * FILE_RECORDS + ordinal for path, ordinal in fn.records_at(step)]
        assert named == (unbroken[step][0][0] % 1000).tolist()

    # Each restart knows only today's settings, and finds the rest in the folder.
    kills, found = sorted({*history, rng.randrange(1, STEPS), STEPS}), []
    for start, stop in itertools.pairwise(kills):
        state = history[max(each for each in history if each <= start)]
        again = oi.InputFn(data_of(tmp_path, state), PARSER, "train", state["size"], **options)
        assert resume(again, str(tmp_path / "run"), start) == start
        hosts = rng.choice([each for each in (1, 2, 3, 4) if state["size"] % each == 0])
        found += steps(again.replace(start_step=start), hosts, limit=stop - start)
    assert rows_of(found) == rows_of(unbroken)

    # With the changes in the code, a start needs no folder. Fillers move no other example.
    step, start = max(history), rng.randrange(STEPS - 20, STEPS - 8)
    out = unbroken[step + 1][0][0]
    fewer = fn.changed_at(step, without=fn.records_at(step + 1))
    filled = steps(fewer.replace(start_step=start), 2, limit=STEPS - start)
    for number, found_step, usual in zip(itertools.count(start), rows_of(filled), rows_of(unbroken[start:])):
        by_seed = {own_seed: record for record, own_seed in found_step}
        for record, own_seed in usual:
            if number >= step and record in out:
                assert by_seed[own_seed] not in out
                assert by_seed[own_seed] // 1000 == record // 1000
            else:
                assert by_seed[own_seed] == record
    assert len(filled) == STEPS - start
