"""Cell, stack, response and checkpoint files: as people save them, damaged, and half written."""

import pickle
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import refusal, save_response

import cell
from cell import PAPER, Cross, Sheet, Slab, Stack
from common import cells, checkpoints, files, responses, tables
from common.errors import BadInput

W = np.array([[14, 58.5, 11, 55, 15], [0, 80, 3, 9, 41.25]])
T = np.array([[0.5 + 0.1j], [-0.9j]])
CELLS = "name,w1,w2,w3,w4,w5,note\na,14,58.5,11,55,15,good\nb,0,80,3,9,41.25,fine\n"
STACK = """unit = "mm"
freq_ghz = 28.0
period = 2.2
copper_thickness = 0.018
cross = { trace = 0.1, gap = 0.1, leg_min = 0.1, leg_max = 1.4, leg_step = 0.02 }
[[layer]]
copper = "cross"
[[layer]]
thickness = 0.508
eps_r = 3.66
[[layer]]
opening = [[-0.5, -0.1, 0.5, 0.1]]
"""
LAYERS = Sheet(), Slab(0.508, 3.66), Sheet("opening", ((-0.5, -0.1, 0.5, 0.1),))
BOARD = Stack("mm", 28.0, (2.2, 2.2), 0.018, 5.8e7, Cross(0.1, 0.1, 0.1, 1.4, 0.02), LAYERS)


@pytest.fixture
def saved(tmp_path):
    def save(name, data):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return tmp_path / name

    return save


def response(path, **changes):
    save_response(path, PAPER, "outside", **{"w": W, "freq_ghz": [20.0], "t": T} | changes)
    return path


def checkpoint(path):
    checkpoints.save(path, "surrogate", {}, {"a": torch.arange(6.0)})
    return path


SAME_CELLS = {
    "clean": CELLS,
    "windows": "\ufeff" + CELLS.replace("\n", "\r\n"),
    "old mac": CELLS.replace("\n", "\r"),
    "latin-1": CELLS.replace("good", "4 \xb5m").encode("latin-1"),
    "decimal commas": CELLS.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CELLS.replace("58.5", '"58,5"'),
    "tabs": CELLS.replace(",", "\t"),
    "aligned": CELLS.replace(",", "   "),
    "no-break spaces": CELLS.replace(",", "\xa0"),
    "capitals and spaces": CELLS.upper().replace(",", " , "),
    "titles": "Round 1, best cells\n\n" + CELLS,
    "numpy header": "# " + CELLS,
    "empty rows and comments": CELLS.replace("\nb", "\n\n,,,,,,\n# tried 1, 2, 3\n#later\nb"),
    "joined files": CELLS.replace("\nb", "\nname,w1,w2,w3,w4,w5,note\nb"),
    "cells named #1": CELLS.replace("\na,", "\n#1,"),
    "a note of two lines": CELLS.replace("good", '"good,\nreally"'),
    "a very long note": CELLS.replace("good", "x" * 200_000),
    "other order": "w5,w4,w3,w2,w1\n15,55,11,58.5,14\n41.25,9,3,80,0",
}


@pytest.mark.parametrize("form", SAME_CELLS)
def test_cells_as_people_save_them(saved, form):
    np.testing.assert_array_equal(cells.read(saved("cells.csv", SAME_CELLS[form]), PAPER), W)


BAD_CELLS = {
    "line 2: w2 = 'n/a' is not a number": CELLS.replace("58.5", "n/a"),
    "line 2: w2 = '' is not": CELLS.replace("58.5", ""),
    "line 2: w2 = 'inf' is not": CELLS.replace("58.5", "inf"),
    "line 2: w1 = '#N/A' is not": "w1,w2,w3,w4,w5\n#N/A,2,3,4,5\n1,2,3,4,5\n",
    "line 2: 8 values under 7": CELLS.replace("58.5", "58,5"),
    "line 2: a quote is not closed": CELLS.replace("good", '"good'),
    "cell 2 has w2 = 81, outside 0..80 mil": CELLS.replace("80", "81"),
    "two columns are named w2": CELLS.replace("note", "W2"),
    "the stack has 5 crosses": CELLS.replace("note", "w6"),
    "no header": CELLS.split("\n", 1)[1],
    "no rows": CELLS.split("\n")[0],
    "not UTF-8": CELLS.encode("utf-16"),
}


@pytest.mark.parametrize("cause", BAD_CELLS)
def test_bad_cells_are_refused(saved, cause):
    with pytest.raises(BadInput, match=f"cells.csv.*{cause}"):
        cells.read(saved("cells.csv", BAD_CELLS[cause]), PAPER)


def test_huge_text_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(files.os.path, "getsize", lambda _: 2 * 10**9)
    with pytest.raises(BadInput, match="limit of 1 GB"):
        files.read_text(tmp_path / "huge.csv")


@pytest.mark.parametrize(
    "text",
    [STACK, "\ufeff" + STACK.replace("\n", "\r\n"), STACK.upper(), STACK.replace(" =", "\xa0=")],
    ids=range(4),
)
def test_stacks_as_people_save_them(saved, text):
    assert cell.load_stack(saved("stack.toml", text)) == BOARD


@pytest.mark.parametrize("stack", [PAPER, BOARD])
def test_a_stack_survives_its_meta(stack):
    assert cell.parse_stack(stack.as_dict(), "meta") == stack


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("3.66", "3,66", "not TOML"),
        pytest.param("3.66", "[" * 5000, "not TOML", id="deep"),
        pytest.param("3.66", "9" * 5000, "not TOML", id="long"),
        ("3.66", "nan", "layer 2: eps_r = nan"),
        ("0.508", "-0.508", "layer 2: thickness = -0.508"),
        ("28.0", "true", "freq_ghz = True"),
        ("eps_r", "epsr", "unknown key epsr"),
        ('"mm"', '"inch"', "unit = 'inch'"),
        ("period = 2.2\n", "", "period is missing"),
        ("period = 2.2", "period = 2.2\nPeriod = 3", "stands twice"),
        ("leg_max = 1.4", "leg_max = 2", "overlaps the next cap"),
        ("leg_min = 0.1", "leg_min = 1.5", "above leg_max"),
        ("leg_step = 0.02", "leg_step = 0", "leg_step = 0"),
        ("cross = {", "# {", "needs cross"),
        ("-0.5,", "-5,", "layer 3: opening"),
        ("-0.5,", "0.6,", "needs x0 < x1"),
        ("thickness = 0.508\neps_r = 3.66", "copper = []", "put a dielectric between"),
    ],
)
def test_bad_stacks_are_refused(saved, old, new, cause):
    with pytest.raises(BadInput, match=f"stack.toml.*{cause}"):
        cell.load_stack(saved("stack.toml", STACK.replace(old, new)))


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"t": abs(T)}, "not complex"),
        ({"t": T[:1]}, "2 cells, 1 frequencies"),
        ({"t": T * [[1], [np.nan]]}, r"t\[1, 0\] is .*nan"),
        ({"w": W + np.inf}, r"w\[0, 0\] is inf"),
        ({"t": 100 * T}, "cell 2 has .t. = 90"),
        ({"freq_ghz": [-20.0]}, "freq_ghz = .-20"),
        ({"freq_ghz": ["20"]}, "must be a list of numbers"),
        ({"w": W[:, :4]}, "4 layers"),
        ({"w": W.astype(str)}, "w must be numbers"),
    ],
)
def test_bad_responses_are_refused(tmp_path, changes, cause):
    with pytest.raises(BadInput, match=cause):
        responses.load(response(tmp_path / "x.npz", **changes))


def test_files_of_another_kind_are_refused(tmp_path):
    path = response(tmp_path / "x.npz")
    with pytest.raises(BadInput, match="another stack: it has freq_ghz = 20.0, not 21"):
        responses.load(path, replace(PAPER, freq_ghz=21))
    with pytest.raises(BadInput, match="lengths are in mil"):
        cells.read(path, replace(PAPER, unit="mm"))
    with pytest.raises(BadInput, match="no array 'r'"):
        files.load_arrays(path, "r")
    with pytest.raises(BadInput, match="not a MetaMamba checkpoint"):
        checkpoints.load(path, "surrogate")
    with pytest.raises(BadInput, match="holds a surrogate, not a generator"):
        checkpoints.load(checkpoint(tmp_path / "m.pt"), "generator")
    files.save_arrays(path, {"stack": PAPER.as_dict()}, w=W, freq_ghz=[20.0], t=T)
    with pytest.raises(BadInput, match="which solver made it"):
        responses.load(path)
    checkpoints.save(tmp_path / "m.pt", "surrogate", {}, {"a": torch.tensor([1, torch.nan])})
    with pytest.raises(BadInput, match="the weights a are not finite"):
        checkpoints.load(tmp_path / "m.pt", "surrogate")
    files.save_arrays(path, {"format": 99})
    with pytest.raises(BadInput, match="has format 99"):
        files.load_arrays(path)


class Marker:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path, saved):
    marker = Marker(tmp_path / "unpickled")
    np.savez(tmp_path / "x.npz", w=np.array([marker]))
    torch.save({"meta": "{}", "weights": marker}, tmp_path / "m.pt")
    for path in tmp_path / "x.npz", tmp_path / "m.pt", saved("bare.npz", pickle.dumps(marker)):
        with pytest.raises(BadInput):
            checkpoints.load(path, "surrogate") if path.suffix == ".pt" else files.load_arrays(path)
    assert not marker.path.exists()


@pytest.mark.parametrize(
    "failure", [KeyboardInterrupt(), OSError(28, "No space left on device")], ids=["stop", "disk"]
)
def test_a_failed_write_keeps_the_old_file(tmp_path, saved, failure):
    def rows():
        yield [1.0]
        raise failure

    path = saved("x.csv", "old")
    with pytest.raises(type(failure)):
        tables.write(path, ["a"], rows())
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_missing_file_is_one_line(tmp_path):
    assert "nothing.csv: " in refusal(
        "layers_sa.py", "--cells", "nothing.csv", "--out", "x.npz", cwd=tmp_path
    )


def damaged(data, rng):
    """Up to three overwritten, inserted or removed stretches."""
    junk = [
        *b"\" ' , ; \n # = [ ] { - . 0 1e999 nan \xff \0".split(b" "),
        b"",
        rng.bytes(1),
        rng.bytes(4),
    ]
    for start in rng.integers(len(data), size=rng.integers(1, 4)):
        new = junk[rng.integers(len(junk))]
        data = data[:start] + new + data[start + rng.choice([len(new), len(new), 0, 7]) :]
    return data


@pytest.mark.parametrize(
    "name, text", [("x.csv", CELLS), ("x.toml", STACK)], ids=["cells", "stack"]
)
def test_damaged_text_gives_a_result_or_one_line(saved, name, text):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(1000):
        path = saved(name, damaged(text.encode(), rng))
        try:
            outcomes.add(
                type(cells.read(path, PAPER) if name == "x.csv" else cell.load_stack(path))
            )
        except BadInput as error:
            assert name in str(error) and "\n" not in str(error)
            outcomes.add(BadInput)
    assert outcomes == {np.ndarray if name == "x.csv" else Stack, BadInput}


@pytest.mark.parametrize("name", ["x.npz", "x.pt"])
def test_damaged_archives_give_the_true_result_or_a_refusal(tmp_path, saved, name):
    def intact(path):
        if name == "x.pt":
            return checkpoints.load(path, "surrogate")[0]["a"].tolist() == [0, 1, 2, 3, 4, 5]
        got = responses.load(path)
        return np.array_equal(got.w, W) and np.array_equal(got.t, T) and got.stack == PAPER

    rng, path = (
        np.random.default_rng(0),
        (checkpoint if name == "x.pt" else response)(tmp_path / name),
    )
    data = path.read_bytes()
    assert intact(path)
    for size in range(0, len(data), 37):
        with pytest.raises(BadInput, match="truncated"):
            intact(saved(name, data[:size]))
    for _ in range(600):
        with suppress(BadInput):
            assert intact(saved(name, damaged(data, rng)))
