"""Expected values come from enumeration, a hand calculation or a named source.

Stand-in types and the oracle come first. The tests then follow the module's order, and
after it come the lesson, its recipes, and the README with its upgrade steps.
"""

import builtins
import copy
import dataclasses
import dis
import doctest
import inspect
import json
import os
import random
import re
import runpy
import struct
import subprocess
import sys
import tracemalloc
from collections import Counter, defaultdict, namedtuple
from collections.abc import Set
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import cycle, islice, pairwise, product
from math import exp, factorial, inf, isnan, log, nan, prod, sqrt, tau
from numbers import Integral, Real
from pathlib import Path
from statistics import NormalDist
from types import CodeType, MappingProxyType, SimpleNamespace

import pytest
from pytest import approx

import hmm_ref
from hmm_ref import (
    HMM,
    backward,
    bare_viterbi,
    baum_welch,
    best_paths,
    casino,
    estimate,
    expected_counts,
    format_model,
    format_table,
    format_trellis,
    forward,
    log_joint,
    log_likelihood,
    posterior,
    random_model,
    roll,
    sample,
    transit,
    trellis,
    urns,
    viterbi,
)

SOURCE = Path(hmm_ref.__file__).read_text(encoding="utf-8")
README = Path(__file__).with_name("README.md").read_text(encoding="utf-8")
LESSON = Path(__file__).with_name("examples.txt").read_text(encoding="utf-8")

# Once in "b" it stays, and only "a" emits x. It lists z, but never emits it.
ONE_WAY = HMM(
    {"a": 1},
    {"a": {"a": 0.5, "b": 0.5}, "b": {"b": 1}},
    {"a": {"x": 1}, "b": {"y": 1, "z": 0}},
)

# After 400 x, "b" trails "a" by 1e-400. Then comes y, which only "b" emits.
UNDERDOG = HMM(
    {"a": 0.5, "b": 0.5},
    {"a": {"a": 1}, "b": {"b": 1}},
    {"a": {"x": 1}, "b": {"x": 0.1, "y": 0.9}},
)
COMEBACK = "x" * 400 + "y"
LOG_COMEBACK = log(0.5) + 400 * log(0.1) + log(0.9)

COLUMN_OR_ROW = "pass the one column or row that holds the sequence"


def with_dice(model, *dice):
    emission = dict(zip(model.transition, dice, strict=True))
    return dataclasses.replace(model, emission=emission)


def raises(error, text):
    return pytest.raises(error, match=re.escape(text))


def train_once(model, observations):
    return list(islice(baum_welch(model, observations), 2))


def ln(p):
    return log(p) if p else -inf


def three_best(model, observations):
    return best_paths(model, observations, 3)


def memory_of(job):
    """Return the bytes that the job's result holds, and the most it ever held."""
    tracemalloc.start()
    _result = job()
    sizes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return sizes


def python(*arguments, hash_seed="0"):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(hmm_ref.__file__).parent,
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
    )


def assert_columns(got, expected):
    assert got == [approx(column, abs=1e-12) for column in expected]


# Stand-ins for other libraries' types -------------------------------------------------


@Real.register
class Float32:
    """Like NumPy's narrow floats: a Real that is no float."""

    def __init__(self, value):
        self.value = value

    def __float__(self):
        return float(self.value)


@Integral.register
class Int64(Float32):
    """Like NumPy's ints: an Integral that is no int."""

    def __int__(self):
        return self.value


class Float64(float):
    """Like NumPy's wide floats: a subclass of float."""


class Float16(Float32):
    """Like NumPy's: a difference stays narrow, and its square overflows past 65504."""

    def __sub__(self, other):
        return Float16(self.value - other)

    def __mul__(self, other):
        product = self.value * float(other)
        return product if product <= 65504 else inf


class NumpyInt(int):
    """Like NumPy's ints in print: its repr is no Python literal."""

    def __repr__(self):
        return f"np.int64({int(self)})"


class Matrix(list):
    """Like a NumPy array or a DataFrame, which iterates over its column names."""

    ndim = 2
    shape = ("rows", "columns")


class Tensor:
    """Like PyTorch's vector: iterating gives wrapped items, and tolist() plain ones."""

    ndim = 1
    shape = ("items",)

    def __init__(self, items):
        self.tolist = lambda: list(items)

    def __iter__(self):
        return (Tensor([item]) for item in self.tolist())


class ArrowColumn:
    """Like an Arrow table's column: wrapped items, and to_pylist() but no tolist()."""

    def __init__(self, items):
        self.to_pylist = lambda: list(items)

    def __iter__(self):
        return (ArrowColumn([item]) for item in self.to_pylist())


class ArrowArray(ArrowColumn):
    """Like one chunk of that column: it has tolist() too, but no ndim."""

    def tolist(self):
        return self.to_pylist()


class ArrowTable:
    """Like Arrow's table: it has no ndim, and to_pylist() gives a dict per row."""

    columns = ["F"]
    shape = ("rows", "columns")

    def __init__(self, items):
        self.to_pylist = lambda: [{"F": item} for item in items]

    def __iter__(self):
        return iter([ArrowColumn(row["F"] for row in self.to_pylist())])


class GroupBy(list):
    """Like a pandas frame in groups: it has an ndim, but no shape and no columns."""

    ndim = 2


class Masked:
    """Like NumPy's masked constant: comparing it gives itself, and it hides a 0."""

    __hash__ = None

    def __eq__(self, other):
        return self

    def __float__(self):
        return 0.0

    def __str__(self):
        return "--"


class MaskedRow(list):
    """Like a masked array's row as SciPy reads it: the hidden numbers show through."""

    def __init__(self, numbers, hidden):
        super().__init__(numbers)
        self.hidden = hidden

    def astype(self, kind):
        return MaskedRow(map(kind, self), self.hidden)

    def filled(self, filler):
        if isnan(filler) and all(isinstance(number, int) for number in self):
            raise TypeError("a row of ints cannot hold NaN")
        return [filler if at in self.hidden else n for at, n in enumerate(self)]


class PandasNA:
    """Like pandas' NA: comparing it gives NA, which is neither true nor false."""

    __hash__ = object.__hash__

    def __eq__(self, other):
        return self

    __ne__ = __eq__

    def __bool__(self):
        raise TypeError("boolean value of NA is ambiguous")

    def __repr__(self):
        return "<NA>"


class Series(list):
    """Like a pandas column whose index runs backwards: [0] is its last item."""

    ndim = 1
    shape = ("items",)

    def __getitem__(self, label):
        return super().__getitem__(-1 - label)

    def keys(self):
        return range(len(self))[::-1]

    def tolist(self):
        return list(self)


class LabelledSeries(Series):
    """Like a pandas column with words for an index: each label is an attribute too."""

    def __init__(self, items):
        super().__init__(items)
        self.columns = next(iter(self))  # the item that is labelled "columns"


class DaskSeries:
    """Like Dask's column: its type has columns, though its ndim is 1. No tolist()."""

    ndim = 1
    columns = ["F"]

    def __init__(self, items):
        self.items = list(items)

    def __iter__(self):
        return iter(self.items)


class Recording(list):
    """Like a user's own list that notes its source: no ndim, and columns of its own."""

    def __init__(self, items):
        super().__init__(items)
        self.columns = ["F"]


class ValueCounts(Series):
    """Like pandas' value_counts(normalize=True): labelled shares, largest first."""

    def __init__(self, items):
        labels, counts = zip(*Counter(items).most_common(), strict=True)
        super().__init__(count / len(items) for count in counts)
        self.keys = lambda: labels

    def to_dict(self):
        return dict(zip(self.keys(), self, strict=True))


class PolarsFrame(list):
    """Like polars' frame: it has no keys and no ndim, and iterates over its columns."""

    columns = ["H", "T"]
    shape = ("rows", "columns")


class Frame:
    """Like a DataFrame made from a nested dict: an entry left out becomes NaN."""

    def __init__(self, columns, filler=nan):
        self.columns = columns
        self.filler = filler

    def fillna(self, filler):
        return Frame(self.columns, filler)

    def to_dict(self):
        labels = [label for column in self.columns.values() for label in column]
        blank = dict.fromkeys(labels, self.filler)
        return {name: blank | column for name, column in self.columns.items()}


class ForeignSet(Set):
    """Like pyrsistent's set: a Set that is neither a set nor a frozenset."""

    def __init__(self, items):
        self.items = set(items)

    def __contains__(self, item):
        return item in self.items

    def __iter__(self):
        return iter(self.items)

    def __len__(self):
        return len(self.items)


class OneShot:
    """Like a progress bar around a generator: no iterator, but read only once."""

    def __init__(self, items):
        self.items = iter(items)

    def __iter__(self):
        return self.items


# The oracle: every path, in exact fractions -------------------------------------------


def random_die(outcomes, rng):
    """Return a lopsided die whose zeros are sometimes listed, sometimes left out."""
    weights = {outcome: rng.choice([0, 0, 1, 2, 3, 5, 7]) for outcome in outcomes}
    weights[rng.choice(outcomes)] += 1
    total = sum(weights.values())
    return {
        outcome: Fraction(weights[outcome], total)
        for outcome in rng.sample(outcomes, len(outcomes))
        if weights[outcome] or rng.random() < 0.5
    }


def random_observation(model, rng):
    """Return a symbol, None, or evidence that is shuffled and need not sum to 1."""
    if rng.random() < 0.25:
        die = random_die(list(model.transition), rng)
        scale = rng.choice([Fraction(1, 7), 1, 30])
        return {state: scale * p for state, p in die.items()}
    listed = Counter(symbol for die in model.emission.values() for symbol in die)
    return rng.choice([*listed, None])


def random_cases(count):
    """Yield (model, observations), with names that are falsy or do not sort."""
    rng = random.Random(2026)
    for _ in range(count):
        states = rng.sample([0, "", ("s", 1), "t"], rng.choice([1, 2, 3, 3, 3, 4]))
        symbols = rng.sample([0, "", (), "x"], 3)
        model = HMM(
            random_die(states, rng),
            {state: random_die(states, rng) for state in states},
            {state: random_die(symbols, rng) for state in reversed(states)},
        )
        length = rng.randint(1, 7 - len(states))
        yield model, [random_observation(model, rng) for _ in range(length)]


def every_path(model, observations, first_die=None):
    """Return {path: P(path, observations)}, straight from the definition."""
    if first_die is None:
        first_die = model.start
    joint = {}
    for path in product(model.transition, repeat=len(observations)):
        p = first_die.get(path[0], 0) if path else 1
        for previous, state in pairwise(path):
            p *= model.transition[previous].get(state, 0)
        for state, symbol in zip(path, observations, strict=True):
            if isinstance(symbol, dict):
                p *= symbol.get(state, 0)
            elif symbol is not None:
                p *= model.emission[state].get(symbol, 0)
        joint[path] = p
    return joint


def prefixes(sequence):
    return [sequence[: end + 1] for end in range(len(sequence))]


def columns_by_enumeration(model, seen, combine):
    return [
        {
            state: combine(p for path, p in joint.items() if path[-1] == state)
            for state in model.transition
        }
        for joint in (every_path(model, part) for part in prefixes(seen))
    ]


def rows_of(tables):
    yield "start", tables["start"]
    for name in ("transition", "emission"):
        for state, row in tables[name].items():
            yield (name, state), row


def counts_by_enumeration(model, sequences):
    """Count along every path, weighted by its share of its sequence's probability."""
    counts = defaultdict(Counter)
    for seen in filter(None, sequences):
        joint = {path: p for path, p in every_path(model, seen).items() if p}
        total = sum(joint.values())
        for path, p in joint.items():
            counts["start"][path[0]] += p / total
            for previous, state in pairwise(path):
                counts["transition", previous][state] += p / total
            for state, symbol in zip(path, seen, strict=True):
                if symbol is not None and not isinstance(symbol, dict):
                    counts["emission", state][symbol] += p / total
    return counts


def cells_of(model):
    """Return {(row's name, outcome): probability} for all three tables."""
    rows = rows_of(vars(model))
    return {(name, key): p for name, row in rows for key, p in row.items()}


def update_by_enumeration(model, sequences, pseudocount=0):
    """Return the cells of the model after one update, as `cells_of` lists them."""
    counts = counts_by_enumeration(model, sequences)
    cells = {}
    for name, old in rows_of(vars(model)):
        tally = {key: counts[name][key] + pseudocount for key in old if old[key]}
        total = sum(tally.values())
        for key, p in old.items():
            cells[name, key] = tally.get(key, 0) / total if total else p
    return cells


CASES = [(model, seen, every_path(model, seen)) for model, seen in random_cases(650)]
POSSIBLE = [case for case in CASES if any(case[2].values())]
IMPOSSIBLE = [case for case in CASES if not any(case[2].values())]


def first_impossible_position(model, seen):
    alive = [any(every_path(model, part).values()) for part in prefixes(seen)]
    return alive.index(False)


def test_random_cases_cover_both_outcomes():
    assert len(POSSIBLE) > 250
    assert len(IMPOSSIBLE) > 30
    kinds = [{type(each) for each in seen} for _, seen, _ in POSSIBLE]
    assert sum({dict, str, type(None)} <= each for each in kinds) > 5


# Viterbi on plain dicts ---------------------------------------------------------------


@pytest.fixture
def pasted(tmp_path):
    """Return a file made as the README says, below some code of the user's own."""
    (imports,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    assert len(imports.splitlines()) <= 4
    file = tmp_path / "mine.py"
    function = inspect.getsource(bare_viterbi)
    file.write_text(f"MINE = 1\n{imports}\n\n{function}", encoding="utf-8")
    return file


def test_pasted_copy_passes_its_doctest(pasted):
    result = python("-m", "doctest", "-v", pasted)
    assert result.returncode == 0
    assert "Expecting:\n    ('121', 0.0167)\nok" in result.stdout


def test_pasted_copy_matches_enumeration(pasted):
    mine = runpy.run_path(pasted)["bare_viterbi"]
    for model, seen, joint in POSSIBLE:
        path, log_p = mine(model.start, model.transition, model.emission, iter(seen))
        assert joint[tuple(path)] == max(joint.values())
        assert log_p == approx(log(max(joint.values())), abs=1e-12)
    for model, seen, _ in IMPOSSIBLE:
        with raises(ValueError, f"position {first_impossible_position(model, seen)}"):
            mine(model.start, model.transition, model.emission, seen)


@pytest.mark.parametrize("p", [nan, -0.9, inf])
def test_bare_viterbi_refuses_a_bad_number_anywhere(p):
    start, moves, dice = casino().start, casino().transition, casino().emission
    for name, arguments in {
        "start": ({"F": 1, "L": p}, moves, dice, "66"),
        "transition['L']": (start, moves | {"L": {"F": 0.1, "L": p}}, dice, "666666"),
        "emission of '6'": (start, moves, dice | {"L": {"6": p}}, "16"),
        "evidence at position 1": (start, moves, dice, ["6", {"F": 1, "L": p}]),
    }.items():
        with raises(ValueError, f"{name}: {p} for 'L' is not a probability"):
            bare_viterbi(*arguments)


@pytest.mark.parametrize(
    ("changes", "seen", "message"),
    [
        ({}, "x?", "no path can produce '?' at position 1"),
        ({}, [{"c": 1}], "position 0: transition has no row for state 'c'"),
        ({"start": {"a": 1, "c": 0}}, "x", "transition has no row for state 'c'"),
        ({"transition": {"a": {"b": 1}}}, "x", "transition has no row for state 'b'"),
        ({"emission": {}}, "x", "emission or transition has no row for states"),
        ({"emission": {"a": {"x": 1}}}, "x", "has no row for states {'b'}"),
        (
            {"emission": dict.fromkeys("abc", {"x": 1})},
            "x",
            "has no row for states {'c'}",
        ),
    ],
)
def test_bare_viterbi_skips_no_state_and_no_symbol(changes, seen, message):
    start, transition, emission, _ = (vars(ONE_WAY) | changes).values()
    with raises(ValueError, message):
        bare_viterbi(start, transition, emission, seen)


@pytest.mark.parametrize(
    "decode", [bare_viterbi, lambda *a: viterbi(HMM(*a[:3]), a[3])]
)
def test_defaultdict_is_refused_unless_its_default_is_zero(decode):
    def cases(row):
        start, moves, dice = ONE_WAY.start, ONE_WAY.transition, ONE_WAY.emission
        return {
            "start": (row(a=1), moves, dice, "xy"),
            "transition['b']": (start, moves | {"b": row(b=1)}, dice, "xy"),
            "emission['b']": (start, moves, dice | {"b": row(y=1)}, "xy"),
            "evidence": (start, moves, dice, ["x", row(b=1)]),
        }

    for name, arguments in cases(partial(defaultdict, lambda: 0.1)).items():
        with raises(ValueError, name) as caught:
            decode(*arguments)
        assert "not read; write the entries out, or pass evidence" in str(caught.value)
    for row in (partial(defaultdict, float), partial(defaultdict, None), Counter):
        for arguments in cases(row).values():
            before = copy.deepcopy(arguments)
            assert decode(*arguments) == (["a", "b"], approx(log(0.5)))
            assert arguments == before


def test_bare_viterbi_refuses_a_default_in_the_die_of_state_0():
    with raises(ValueError, "emission[0]: a defaultdict's default is not read"):
        bare_viterbi({0: 1}, {0: {0: 1}}, {0: defaultdict(lambda: 0.1, x=1)}, "x")


def test_bare_viterbi_takes_numbers_as_they_stand():
    tables = {"a": 0.5}, {"a": {"a": 3}}, {"a": {"x": 0.1}}
    seen = ["x", Counter(a=7), None]
    assert bare_viterbi(*tables, seen) == (["a"] * 3, approx(log(0.05 * 21 * 3)))


# The model ----------------------------------------------------------------------------


def coin(**changes):
    tables = {
        "start": {"a": 1},
        "transition": {"a": {"a": 1}},
        "emission": {"a": {"x": 0.5, "y": 0.5}},
    }
    return HMM(**tables | changes)


@pytest.mark.parametrize(
    ("row", "error", "message"),
    [
        ({"a": inf}, ValueError, "['a'] is inf"),
        ({"a": 10**400}, ValueError, "['a'] is 1000"),
        ({"a": Decimal("NaN")}, ValueError, "['a'] is NaN"),
        ({"a": 1, "b": Decimal("1e-400")}, ValueError, "['b'] is too small"),
        ({"a": 1j}, TypeError, "['a'] is 1j, not a number"),
        ({"a": 1.5, "b": -0.5}, ValueError, "['b'] is -0.5"),
        ({"a": nan}, ValueError, "['a'] is nan"),
        ({"a": 1, "b": Fraction(1, 10**400)}, ValueError, "['b'] is too small"),
        ({"a": "1"}, TypeError, "['a'] is '1'"),
        ({"a": None}, TypeError, "['a'] is None"),
        ([0.5, 0.5], TypeError, " must be a dict, not [0.5, 0.5]"),
    ],
)
@pytest.mark.parametrize("as_typed", [False, True])
def test_bad_row_is_named(row, error, message, as_typed):
    with raises(error, "start" + message):
        coin(start=row, as_typed=as_typed)
    with raises(error, "transition['a']" + message):
        coin(transition={"a": row}, as_typed=as_typed)
    with raises(error, "emission['a']" + message):
        coin(emission={"a": row}, as_typed=as_typed)
    with raises(error, "die" + message):
        roll(row)


def as_float32(p):
    return struct.unpack("f", struct.pack("f", p))[0]


@pytest.mark.parametrize(
    ("row", "total"),
    [
        ([0.99, 0, 0], "0.99"),  # with 0.01 lost
        ([0.33] * 3, "0.99"),
        ([0.211, 0.475, 0.313], "0.999"),
        ([0.998, 0.00213], "1.00013"),
        ([0.13, 0.88], "1.01"),
        ([0.5, 0.500006], "1.000006"),
        ([0.5, 0.499994], "0.999994"),
        ([Fraction(1, n) for n in (2, 3, 10, 12)], "1.016667"),
        ([3, 0, 1], "4"),
        ([12.5, 87.5], "100"),
    ],
)
def test_row_that_misses_1_is_refused_until_the_user_chooses(row, total):
    die = dict(enumerate(row))
    with raises(ValueError, f"emission['a'] sums to {total}, not 1") as caught:
        coin(emission={"a": die})
    _, slip, rounded, printed = str(caught.value).splitlines()
    assert re.search("typo.*missing entry.*transposed", slip)
    assert "normalize=True" in rounded
    assert "as_typed=True" in printed
    with pytest.raises(ValueError, match=f"^die sums to {total}, .*by the total$"):
        roll(die)

    typed = coin(emission={"a": die}, as_typed=True)
    assert typed.emission["a"] == die
    model = coin(emission={"a": die}, normalize=True)
    assert list(model.emission["a"].values()) == approx([p / sum(row) for p in row])
    assert dataclasses.replace(typed, normalize=True).emission == model.emission
    assert HMM(**dataclasses.asdict(model)) == dataclasses.replace(model) == model
    assert die == dict(enumerate(row))


@pytest.mark.parametrize("kind", [float, as_float32, lambda p: Fraction(str(p))])
@pytest.mark.parametrize(
    "row",
    [[0.333333] * 3, [0.166667] * 6, [0.5, 0.500004], [0.5, 0.499996], [0.1] * 10],
)
def test_row_that_sums_to_1_to_five_decimals_is_divided_once(row, kind):
    model = coin(emission={"a": dict(enumerate(map(kind, row)))})
    scaled = list(model.emission["a"].values())
    assert scaled == approx([p / sum(row) for p in row], rel=2e-7, abs=0)
    assert sum(scaled) == approx(1, abs=1e-9)
    assert dataclasses.replace(model) == model


def test_silent_state_is_told_that_as_typed_drops_the_paths_through_it():
    moves = {"a": {"a": 0.5, "d": 0.5}, "d": {"a": 1}}
    tables = {"a": 1}, moves, {"a": {"x": 1}, "d": {}}
    with raises(ValueError, "emission['d'] sums to 0, not 1") as caught:
        HMM(*tables)
    *_, printed = str(caught.value).splitlines()
    assert re.search("as_typed=True.*no path passes through a silent state", printed)
    assert exp(log_likelihood(HMM(*tables, as_typed=True), "xx")) == approx(0.5)

    # As the lesson says: drop d, and add the way through it to the direct move.
    without_d = HMM({"a": 1}, {"a": {"a": 0.5 + 0.5 * 1}}, {"a": {"x": 1}})
    assert exp(log_likelihood(without_d, "xx")) == approx(1)


def test_rounded_row_does_not_hide_a_slip():
    start = {"a": 0.33, "b": 0.66}
    transition = {"a": {"a": 0.5, "b": 0.05}, "b": {"b": 1}}
    message = "transition['a'] sums to 0.55, not 1, and start sums to 0.99: the lowest"
    with raises(ValueError, message):
        HMM(start, transition)


def test_lowest_and_highest_totals_are_named_wherever_they_stand():
    dice = {"a": {"x": 5.5}, "b": {"x": 0.1}, "c": {"x": 1.01}}
    with raises(ValueError, "the lowest and the highest of 4 such rows") as caught:
        HMM({"a": 0.99}, {state: {state: 1} for state in dice}, dice)
    named = re.findall(r"(\S+) sums to ([\d.]+)", str(caught.value))
    assert named == [("emission['b']", "0.1"), ("emission['a']", "5.5")]


def test_normalize_divides_every_table_and_is_not_stored():
    model = HMM({"a": 5}, {"a": {"a": 2}}, {"a": {"x": 1, "y": 1}}, normalize=True)
    assert model == coin()
    assert list(vars(model)) == ["start", "transition", "emission", "as_typed"]


@pytest.mark.parametrize(("row", "total"), [([], 0), ([0, 0.0], 0), ([1e308] * 2, inf)])
def test_normalize_refuses_a_row_that_cannot_be_divided(row, total):
    with raises(ValueError, f"emission['a'] sums to {total}, not 1. normalize cannot"):
        coin(emission={"a": dict(enumerate(row))}, normalize=True)


def test_homework_is_worked_from_the_printed_numbers():
    model = coin(emission={"a": {"x": 0.211, "y": 0.475, "z": 0.313}}, as_typed=True)
    assert log_likelihood(model, "xy" * 50) == approx(50 * log(0.211 * 0.475))


@pytest.mark.parametrize(
    "matrix",
    [
        [[0.999, 0.001], [0.01, 0.99]],
        [[0.95, 0.05], [0.1, 0.9]],
        [[0.5, 0.5], [0.501, 0.499]],
        [[as_float32(p) for p in row] for row in [[0.6, 0.4], [0.401, 0.599]]],
        [[1 - 1e-8, 1e-8], [3e-8, 1 - 3e-8]],
        [[0.333333] * 3, [0.5, 0.25, 0.25], [0.1, 0.1, 0.8]],
        [[0.33, 0.33, 0.34]] * 3,
        [[1, 0, 0], [0.5, 0.5, 0], [0, 0.5, 0.5]],
    ],
)
def test_transposed_table_is_refused(matrix):
    columns = {
        state: {previous: p for previous, p in enumerate(column) if p}
        for state, column in enumerate(zip(*matrix, strict=True))
    }
    with pytest.raises(ValueError, match=r'transposed.*to_dict\("index"\)') as caught:
        HMM({0: 1}, columns)
    assert "as_typed" not in str(caught.value)
    with raises(ValueError, "transition is transposed"):
        HMM({0: 1}, columns, normalize=True)
    assert HMM({0: 1}, columns, as_typed=True).transition == columns


def test_advice_on_pandas_names_the_call_for_each_layout():
    with raises(ValueError, "transposed") as caught:
        HMM({0: 1}, square([[0.9, 0.4], [0.1, 0.6]]))
    advice = r'to_dict\("index"\)`? if each row.*to_dict\(\)`? if each column'
    for text in (str(caught.value), README):
        assert re.search(advice, text, re.DOTALL)


def square(matrix):
    return {previous: dict(enumerate(row)) for previous, row in enumerate(matrix)}


@pytest.mark.parametrize(
    ("matrix", "whole"),
    [
        ([[90, 40], [10, 60]], 100),
        ([[33, 80, 10], [33, 10, 10], [33, 10, 80]], 100),
        ([[0.33, 0.8, 0.1], [0.33, 0.1, 0.1], [0.33, 0.1, 0.8]], 1),
        ([[50, 60.1], [49, 39.9]], 100),  # rows miss by 11.1, and columns by 1
        ([[100 - 1e-6, 3e-6], [1e-6, 100 - 3e-6]], 100),
    ],
)
def test_normalize_refuses_transposed_percentages_and_rounded_numbers(matrix, whole):
    with pytest.raises(ValueError, match=f"is transposed.* closer to {whole} than"):
        HMM({0: 1}, square(matrix), normalize=True)
    right = HMM({0: 1}, square(zip(*matrix, strict=True)), normalize=True)
    assert right.transition[0][1] == approx(matrix[1][0] / whole, rel=0.011)


@pytest.mark.parametrize(
    "matrix",
    [
        [[50, 59], [49, 41]],  # rows miss by 10, and columns by 1: not over ten times
        [[60, 40 + 5e-8], [40, 60 - 5e-8]],  # rows miss by under 1e-9 of 100
        [[0.33, 0.66], [0.67, 0.33]],  # only one column sums to 1
    ],
)
def test_table_short_of_the_rule_is_not_taken_for_a_transposed_one(matrix):
    model = HMM({0: 1}, square(matrix), normalize=True)
    assert model.transition[0][1] == approx(matrix[0][1] / sum(matrix[0]))


def test_counts_that_look_transposed_are_given_a_way_on():
    counts = [[90, 40], [10, 60]]
    with raises(ValueError, "right way round, divide each row by its total first"):
        HMM({0: 1}, square(counts), normalize=True)
    divided = square([count / sum(row) for count in row] for row in counts)
    assert HMM({0: 1}, divided).transition[0] == approx({0: 9 / 13, 1: 4 / 13})


@pytest.mark.parametrize("p", [0.33, 0.333333, as_float32(1 / 3), 1 / 3])
def test_symmetric_table_is_not_taken_for_a_transposed_one(p):
    model = HMM({"a": 1}, dict.fromkeys("abc", dict.fromkeys("abc", p)), normalize=True)
    assert model.transition["a"] == approx(dict.fromkeys("abc", 1 / 3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"start": {"A": 1}}, "transition has no row for state 'A'"),
        (
            {"transition": {"a": {"a": 1, "b": 0}}},
            "transition has no row for state 'b'",
        ),
        ({"emission": dict.fromkeys("ab", {"x": 1})}, "transition has no row for"),
        (
            {"transition": {"a": {"a": 1}, "b": {"a": 1}}},
            "emission has no row for state 'b'",
        ),
        ({"emission": {"a": {None: 1}}}, "emission['a']: None"),
        ({"transition": {"a": {"a": 1}, None: {"a": 1}}}, "transition[None]: None"),
        ({"emission": {"a": {nan: 1}}}, "emission['a']: found nan; None marks a"),
        ({"start": {nan: 1}, "transition": {nan: {nan: 1}}}, "[nan]: found nan"),
    ],
)
def test_tables_that_do_not_fit_together_are_refused(changes, message):
    with raises(ValueError, message):
        coin(**changes)


def test_matrix_is_refused():
    with raises(TypeError, "transition must be a dict, not [[1]]"):
        coin(transition=[[1]])


def test_rounded_fractions_stay_exact():
    die = {"x": Fraction("0.33"), "y": Fraction("0.66")}
    model = coin(emission={"a": die}, normalize=True)
    assert model.emission["a"] == {"x": Fraction(1, 3), "y": Fraction(2, 3)}


@pytest.mark.parametrize("row", [[0.3, 0.7 + 9e-10], [1, 5e-324]])
def test_row_within_float_noise_of_one_is_untouched(row):
    assert (
        list(coin(emission={"a": dict(enumerate(row))}).emission["a"].values()) == row
    )


def test_rounding_does_not_compound_along_a_sequence():
    die = dict.fromkeys("abcdef", 0.167)
    tables = die, dict.fromkeys(die, die), dict.fromkeys(die, {"x": 1})
    assert log_likelihood(HMM(*tables, normalize=True), "x" * 1000) == approx(
        0, abs=1e-9
    )
    as_typed = HMM(*tables, as_typed=True)
    assert log_likelihood(as_typed, "x" * 1000) == approx(1000 * log(1.002))


@pytest.mark.parametrize("kind", [Decimal, Float32, Float64])
def test_foreign_numbers_become_pythons_own(kind):
    model = coin(start={"a": Int64(1)}, emission={"a": {"x": kind(0.25), "y": 0.75}})
    assert type(model.start["a"]) is int
    assert type(model.emission["a"]["x"]) is float
    assert log_likelihood(model, ["x", {"a": kind(0.5)}]) == approx(log(1 / 8))
    counted = estimate(("a", "x"), symbols="y", pseudocount=kind(0.5))
    assert counted.emission["a"] == {"x": 0.75, "y": 0.25}


def test_partial_tables_as_typed():
    """Jurafsky and Martin's "Janet will back the bill", cut to the cells that count."""
    tables = (
        {"NNP": 0.2767},
        {
            "NNP": {"MD": 0.011, "VB": 0.0009, "NN": 0.0584},
            "MD": {"VB": 0.7968, "RB": 0.1698, "NN": 0.0008},
            "VB": {"VB": 0.005, "DT": 0.2231, "NN": 0.0615, "RB": 0.0514},
            "NN": {"VB": 0.0014, "DT": 0.0068, "NN": 0.1216, "RB": 0.0177},
            "RB": {"DT": 0.0479},
            "DT": {"VB": 0.0002, "NN": 0.4744},
        },
        {
            "NNP": {"Janet": 0.000032},
            "MD": {"will": 0.308431},
            "VB": {"will": 0.000028, "back": 0.000672, "bill": 0.000028},
            "NN": {"will": 0.0002, "back": 0.000223, "bill": 0.002337},
            "RB": {"back": 0.010446},
            "DT": {"the": 0.506099},
        },
    )
    model = dataclasses.replace(HMM(*tables, as_typed=True))
    path, log_p = viterbi(model, ["Janet", "will", "back", "the", "bill"])
    assert path == ["NNP", "MD", "VB", "DT", "NN"]
    assert exp(log_p) == approx(2.0136e-15, abs=5e-20)
    assert HMM(**json.loads(json.dumps(dataclasses.asdict(model)))) == model
    with raises(ValueError, "emission['NNP'] sums to 3.2e-05, not 1"):
        sample(model, 5)


def test_model_is_frozen_and_holds_plain_copies():
    start, row = {"a": 1}, defaultdict(int, x=1)
    emission = {"a": row}
    model = coin(start=start, emission=emission)
    start["a"] = row["x"] = 7
    assert emission["a"] is row
    assert (model.start, model.emission) == ({"a": 1}, {"a": {"x": 1}})
    assert type(model.emission["a"]) is dict
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.start = start


# The dice -----------------------------------------------------------------------------


def scripted(*points):
    return SimpleNamespace(random=iter(points).__next__)


@pytest.mark.parametrize("p", [1 / 6, 0.166667])
def test_roll_gives_each_face_its_share_of_the_line(p):
    rng = scripted(*[(step + 0.5) / 6000 for step in range(6000)])
    die = dict.fromkeys("123456", p)
    assert Counter(roll(die, rng) for _ in range(6000)) == dict.fromkeys(die, 1000)


@pytest.mark.parametrize("p", [0.499999, 0.5, 0.500001, Fraction("0.499999")])
def test_roll_never_gives_an_outcome_of_probability_zero(p):
    die = {"first": 0, "a": p, "middle": 0, "b": p, "last": 0}
    rng = scripted(0.0, 0.5 + 2**-53, 1 - 2**-53)
    assert [roll(die, rng) for _ in range(3)] == ["a", "b", "b"]


def test_largest_random_number_lands_on_a_die_that_stops_just_short_of_1():
    assert roll({"a": 0.5, "b": 0.4999999999}, scripted(1 - 2**-53)) == "b"


def test_default_rng_is_the_random_module_and_is_not_reseeded():
    twin = random.Random(5)
    random.seed(5)
    for _ in range(2):
        assert sample(casino(), 50) == sample(casino(), 50, twin)


@pytest.mark.parametrize("seed", [0, 42])
def test_seed_in_place_of_an_rng_is_refused(seed):
    with raises(TypeError, f"rng must be a random.Random(seed), not {seed}"):
        sample(casino(), 3, seed)


def test_sampled_runs_are_as_frequent_as_the_model_says():
    model = HMM(
        {0: 0.3, "": 0.7},
        {0: {0: 0.9, "": 0.1}, "": {0: 0.4, "": 0.6}},
        {0: {"": 0.8, 0: 0.2}, "": {"": 0.25, 0: 0.75}},
    )
    rng, runs = random.Random(1), 10_000
    counts = Counter(tuple(map(tuple, sample(model, 2, rng))) for _ in range(runs))
    for seen in product([0, ""], repeat=2):
        for path, p in every_path(model, seen).items():
            assert counts[path, seen] == approx(runs * p, abs=4 * (runs * p) ** 0.5)


def test_sample_and_transit_give_only_what_can_happen():
    rng = random.Random(1)
    for model, _, _ in CASES[:100]:
        for first, row in model.transition.items():
            path, seen = sample(model, 2, rng, first=first)
            assert every_path(model, seen, {first: 1})[tuple(path)] > 0
            assert row[transit(model, first, rng)] > 0


def test_sample_checks_a_row_that_was_changed_behind_the_model():
    model = coin()
    model.emission["a"]["x"] = nan
    with raises(ValueError, "['x'] is nan"):
        sample(model, 3)


def test_sample_needs_dice():
    with raises(ValueError, "sample needs an emission table"):
        sample(coin(emission={}), 3)


def test_first_fixes_the_first_state():
    model = HMM({1: 1}, {0: {1: 1}, 1: {0: 1}}, {0: {"x": 1}, 1: {"y": 1}})
    assert sample(model, 3, first=0) == ([0, 1, 0], ["x", "y", "x"])
    assert sample(model, 3) == ([1, 0, 1], ["y", "x", "y"])
    assert sample(model, 0, first=0) == ([], [])


@pytest.mark.parametrize(("length", "error"), [(-1, ValueError), (1e4, TypeError)])
def test_bad_length_is_refused(length, error):
    with pytest.raises(error, match=f"length .* {length}"):
        sample(casino(), length)


@pytest.mark.parametrize("name", [0, ""])
def test_falsy_name_that_the_model_lacks_is_refused(name):
    with raises(ValueError, f"unknown state {name!r}"):
        sample(casino(), 3, first=name)
    with raises(ValueError, f"unknown state {name!r}"):
        transit(casino(), name)
    with raises(ValueError, f"unknown state {name!r}"):
        viterbi(casino(), [{"F": 1, name: 1}])
    with raises(ValueError, f"unknown symbol {name!r}"):
        viterbi(casino(), [name])
    with raises(ValueError, f"transition has no row for state {name!r}"):
        coin(start={name: 1})


def test_unknown_state_is_refused():
    with raises(ValueError, "unknown state 'f'; known ones include ['F', 'L']"):
        transit(casino(), "f")
    with raises(ValueError, "unknown state ['F']"):
        sample(casino(), 0, first=["F"])
    with raises(ValueError, "at position 2, unknown state 'c'"):
        log_joint(ONE_WAY, "bac", "xxx")
    with raises(ValueError, "at position 0, unknown state None"):
        log_joint(ONE_WAY, [None], "x")
    with raises(ValueError, "known ones include [0, 1, 2, 3, 4, 5, 6, 7]"):
        transit(estimate((range(20), "x" * 20)), 20)


# Which path? --------------------------------------------------------------------------


def test_viterbi_finds_the_best_of_every_path():
    for model, seen, joint in POSSIBLE:
        path, log_p = viterbi(model, seen)
        assert joint[tuple(path)] == max(joint.values())
        assert log_p == approx(log(max(joint.values())), abs=1e-12)


@pytest.mark.parametrize("function", [viterbi, posterior, expected_counts, train_once])
def test_first_impossible_position_is_named(function):
    for model, seen, _ in IMPOSSIBLE:
        at = first_impossible_position(model, seen)
        message = f"no path can produce {seen[at]!r:.60} at position {at}"
        with raises(ValueError, message):
            function(model, seen)


@pytest.mark.parametrize("function", [viterbi, posterior, expected_counts])
def test_long_evidence_does_not_bury_the_position(function):
    model = HMM({0: 1}, {state: {state: 1} for state in range(200)})
    with pytest.raises(ValueError, match="at position 1$") as caught:
        function(model, [None, dict.fromkeys(range(1, 200), 0.5)])
    assert len(str(caught.value)) < 120


def test_viterbi_on_durbins_casino():
    """Durbin, Eddy, Krogh and Mitchison, Biological Sequence Analysis, Figure 3.5."""
    rolls = (
        "315116246446644245311321631164152133625144543631656626566666"
        "651166453132651245636664631636663162326455236266666625151631"
        "222555441666566563564324364131513465146353411126414626253356"
        "366163666466232534413661661163252562462255265252266435353336"
        "233121625364414432335163243633665562466662632666612355245242"
    )
    assert "".join(viterbi(casino(), rolls)[0]) == (
        "FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFLLLLLLLLLLLL"
        "LLLLLLFFFFFFFFFFFFLLLLLLLLLLLLLLLLLLLLLLLLLLLLLLLLLLFFFFFFFF"
        "FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFL"
        "LLLLLLLLLLLLFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF"
        "FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFLLLLLLLLLLLLLLLLLLLFFFFFFFFFFF"
    )


def test_viterbi_on_5000_rolls():
    path, log_p = viterbi(casino(), "12345" * 500 + "6" * 2500)
    assert path == ["F"] * 2500 + ["L"] * 2500
    dice = 2500 * log(1 / 6) + 2500 * log(0.5)
    moves = log(0.5) + 2499 * log(0.95) + log(0.05) + 2499 * log(0.9)
    assert log_p == approx(dice + moves, rel=1e-12)


def test_viterbi_keeps_a_state_that_trails_far_behind():
    assert viterbi(UNDERDOG, COMEBACK) == (["b"] * 401, approx(LOG_COMEBACK))


@pytest.mark.parametrize("states", ["abc", "cab"])
def test_ties_go_to_the_first_listed_state(states):
    die = dict.fromkeys(states, 1 / 3)
    model = HMM(die, dict.fromkeys(states, die), dict.fromkeys("bca", {"x": 1}))
    seen = ["x", None, "x", dict.fromkeys(reversed(states), 1)]
    assert viterbi(model, seen)[0] == [states[0]] * 4
    assert three_best(model, seen)[0][0] == [states[0]] * 4
    assert format_trellis(model, seen).splitlines()[1].count("*") == 4


def test_viterbi_does_not_copy_its_paths():
    allocated = []

    def rolls():
        yield from "123456" * 1000
        tracemalloc.start()
        yield "6"
        allocated.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    model = casino()
    bare_viterbi(model.start, model.transition, model.emission, rolls())
    assert allocated[0] < 2000  # a copy of one path would take 48,000 bytes


def test_viterbi_needs_little_memory():
    rolls = "123456" * 2000
    _, peak = memory_of(lambda: viterbi(casino(), rolls))
    assert peak < 150 * len(rolls)


def test_six_known_to_be_fair():
    # FF: 1/2 * 1/6 * 0.95 * 1/6 = 19/1440.  FL: 1/2 * 1/6 * 0.05 * 1/2 = 3/1440.
    seen = [{"F": 1 / 6}, "6"]
    assert viterbi(casino(), seen) == (["F", "F"], approx(log(19 / 1440)))
    assert posterior(casino(), seen)[1]["F"] == approx(19 / 22)


@pytest.mark.parametrize("n", [0, 1, 2, 5, 10**30])
def test_best_paths_are_the_top_of_every_path(n):
    for model, seen, joint in CASES:
        expected = sorted(filter(None, joint.values()), reverse=True)[:n]
        ranked = best_paths(model, seen, n)
        assert [joint[tuple(path)] for path, _ in ranked] == expected
        assert [exp(log_p) for _, log_p in ranked] == approx(expected, rel=1e-12, abs=0)
        assert len({tuple(path) for path, _ in ranked}) == len(ranked)
        if ranked:
            assert ranked[0] == viterbi(model, seen)


def test_best_paths_of_two_sixes():
    expected = {"LL": 9 / 80, "FF": 19 / 1440, "LF": 1 / 240, "FL": 1 / 480}
    pairs = [(list(path), approx(log(p))) for path, p in expected.items()]
    assert best_paths(casino(), "66", 10) == pairs


def test_best_paths_when_2_to_the_300_tie():
    ranked = best_paths(casino(0.5, 0.5), [None] * 300, 10)
    assert len({tuple(path) for path, _ in ranked}) == 10
    assert [log_p for _, log_p in ranked] == approx([300 * log(0.5)] * 10)


@pytest.mark.parametrize(("n", "error"), [(-1, ValueError), (2.0, TypeError)])
def test_bad_n_is_refused(n, error):
    with pytest.raises(error, match=f"n must be .* {n}"):
        best_paths(casino(), "66", n)


def test_log_joint_scores_every_path():
    for model, seen, joint in CASES:
        scores = [log_joint(model, path, seen) for path in joint]
        assert scores == approx([ln(p) for p in joint.values()], abs=1e-12)


def test_unequal_lengths_are_refused():
    with raises(ValueError, "2 states but 3 observations"):
        log_joint(casino(), "FF", "123")
    with raises(ValueError, "3 states in run 1 but 2 observations"):
        estimate(("F", "1"), ("FFF", "12"))
    with raises(ValueError, "2 columns but 1 observations"):
        format_table(forward(casino(), "12"), "1")


# How likely? --------------------------------------------------------------------------


def test_log_likelihood_sums_every_path():
    for model, seen, joint in CASES:
        assert log_likelihood(model, seen) == approx(ln(sum(joint.values())), abs=1e-12)


def test_forward_sums_every_beginning():
    for model, seen, _ in CASES:
        table = columns_by_enumeration(model, seen, sum)
        logs = [{state: ln(p) for state, p in column.items()} for column in table]
        assert_columns(forward(model, seen), logs)


def test_backward_sums_every_continuation():
    for model, seen, _ in CASES:
        expected = [
            {
                state: ln(sum(every_path(model, seen[position + 1 :], row).values()))
                for state, row in model.transition.items()
            }
            for position in range(len(seen))
        ]
        assert_columns(backward(model, seen), expected)


def test_posterior_is_the_share_of_paths_through_each_state():
    for model, seen, joint in POSSIBLE:
        total = sum(joint.values())
        expected = [dict.fromkeys(model.transition, 0) for _ in seen]
        for path, p in joint.items():
            for column, state in zip(expected, path, strict=True):
                column[state] += float(p / total)
        assert_columns(posterior(model, seen), expected)


def test_identities_on_5000_rolls():
    model = casino()
    _, rolls = sample(model, 5000, random.Random(3))
    log_p = log_likelihood(model, rolls)
    assert viterbi(model, rolls)[1] < log_p
    forwards, backwards = forward(model, rolls), backward(model, rolls)
    for _, before, after in zip(rolls, forwards, backwards, strict=True):
        assert abs(sum(exp(before[s] + after[s] - log_p) for s in "FL") - 1) < 1e-8


def test_state_that_trails_far_behind_is_kept_and_trains():
    assert log_likelihood(UNDERDOG, COMEBACK) == approx(LOG_COMEBACK)
    assert posterior(UNDERDOG, COMEBACK) == [{"a": 0, "b": 1}] * 401
    trained, _ = train_once(UNDERDOG, COMEBACK)[1]
    assert trained.start == {"a": 0, "b": 1}
    assert trained.emission["b"] == approx({"x": 400 / 401, "y": 1 / 401})


def test_log_likelihood_takes_a_generator_in_constant_memory():
    model, rolls = casino(), islice(cycle("123456"), 5000)
    _, peak = memory_of(lambda: log_likelihood(model, rolls))
    assert peak < 20_000  # a list of the rolls alone would take 40,000 bytes


UMBRELLA = HMM(
    {"rain": 0.5, "dry": 0.5},
    {"rain": {"rain": 0.7, "dry": 0.3}, "dry": {"rain": 0.3, "dry": 0.7}},
    {"rain": {"U": 0.9, "N": 0.1}, "dry": {"U": 0.2, "N": 0.8}},
)


def test_umbrella_world():
    """Russell and Norvig's example, with the values in aima-python's tests."""
    rain = [column["rain"] for column in posterior(UMBRELLA, "UNUNU")]
    assert rain == approx([0.7177, 0.2324, 0.6072, 0.2324, 0.7177], abs=5e-5)


def test_eddys_splice_site():
    """Sean Eddy, What is a hidden Markov model? (2004), Figure 1."""
    model = HMM(
        {"E": 1},
        {
            "E": {"E": 0.9, "5": 0.1},
            "5": {"I": 1},
            "I": {"I": 0.9, "$": 0.1},
            "$": {"$": 1},
        },
        {
            "E": dict.fromkeys("ACGT", 0.25),
            "5": {"A": 0.05, "G": 0.95},
            "I": {"A": 0.4, "C": 0.1, "G": 0.1, "T": 0.4},
            "$": {"$": 1},
        },
    )
    bases = "CTTCATGTGAAAGCAGACGTAAGTCA$"
    path, log_p = viterbi(model, bases)
    assert "".join(path) == "EEEEEEEEEEEEEEEEEE5IIIIIII$"
    assert log_p == approx(-41.22, abs=0.005)
    assert posterior(model, bases)[18]["5"] == approx(0.46, abs=0.005)


# Learning: counting -------------------------------------------------------------------


def random_runs(rng):
    """Return tagged sentences, in which 0, "" and "$" are ordinary names."""
    tags, words = [0, "", "V"], [0, "", "$"]
    lengths = [rng.randint(1, 4) for _ in range(5)]
    return [(rng.choices(tags, k=n), rng.choices(words, k=n)) for n in lengths]


def tagged_by_hand(runs, tags, seen, on_moves, on_words):
    """Return P(tags, seen) from counts of the runs, with these two pseudocounts."""
    moves = [pair for path, _ in runs for pair in pairwise(["^", *path])]
    faces = [
        pair for run in runs for pair in zip(*run, strict=True) if pair[1] is not None
    ]

    def share(pairs, first, second, pseudocount):
        choices = len({b for _, b in pairs})
        total = [a for a, _ in pairs].count(first) + choices * pseudocount
        count = pairs.count((first, second)) + pseudocount
        return count / total if total else 1 / choices

    p = 1
    for (previous, tag), word in zip(pairwise(["^", *tags]), seen, strict=True):
        p *= share(moves, previous, tag, on_moves)
        if isinstance(word, dict):
            p *= word.get(tag, 0)
        elif word is not None:
            p *= share(faces, tag, word, on_words)
    return p


def random_sentence(runs, rng):
    tags = list(dict.fromkeys(tag for path, _ in runs for tag in path))
    words = [word for _, sentence in runs for word in sentence]
    guess = {tag: rng.random() for tag in tags}
    return tags, rng.choices([rng.choice(words), rng.choice(words), None, guess], k=3)


def test_estimate_counts_each_run_apart_and_skips_none():
    model = estimate(("aab", "xyy"), ("", ""), (iter("ba"), iter([None, "x"])))
    assert model == HMM(
        {"a": 1 / 2, "b": 1 / 2},
        {"a": {"a": 1 / 2, "b": 1 / 2}, "b": {"a": 1, "b": 0}},
        {"a": {"x": 2 / 3, "y": 1 / 3}, "b": {"x": 0, "y": 1}},
    )


def test_states_passed_as_the_observations_too_count_the_moves_alone():
    model = estimate(("aaab", "aaab"), ("ba", "ba"))
    assert model.start == {"a": 1 / 2, "b": 1 / 2}
    assert model.transition == {"a": {"a": 2 / 3, "b": 1 / 3}, "b": {"a": 1, "b": 0}}


@pytest.mark.parametrize("pseudocount", [0, Fraction(1, 2)])
def test_estimate_matches_counting_by_hand(pseudocount):
    rng = random.Random(1)
    for _ in range(30):
        runs = random_runs(rng)
        model = estimate(*runs, pseudocount=pseudocount)
        tags, seen = random_sentence(runs, rng)
        by_hand = {
            path: tagged_by_hand(runs, path, seen, pseudocount, pseudocount)
            for path in product(tags, repeat=len(seen))
        }
        assert every_path(model, seen) == approx(by_hand)


def test_pseudocount_goes_on_every_cell():
    model = estimate(("aa", "xx"), pseudocount=Fraction(1), states="b", symbols="y")
    third, quarter, half = Fraction(1, 3), Fraction(1, 4), Fraction(1, 2)
    assert model == HMM(
        {"a": 2 * third, "b": third},
        {"a": {"a": 2 * third, "b": third}, "b": {"a": half, "b": half}},
        {"a": {"x": 3 * quarter, "y": quarter}, "b": {"x": half, "y": half}},
    )


def test_row_with_no_data_is_uniform_in_declared_order():
    model = estimate(("a", "x"), states=iter([0, "a"]), symbols=iter([0, "", "x", "w"]))
    assert list(model.transition) == [0, "a"]
    assert model.transition["a"] == {"a": 0.5, 0: 0.5}
    assert model.emission[0] == dict.fromkeys(["w", "x", "", 0], 0.25)


def test_pandas_na_is_no_state_or_symbol():
    with raises(ValueError, "position 1: found <NA>; None marks a missing symbol"):
        estimate(("aa", ["x", PandasNA()]))
    with raises(ValueError, "emission['a']: found <NA>; None marks a missing symbol"):
        coin(emission={"a": {PandasNA(): 1}})


@pytest.mark.parametrize("missing", [nan, PandasNA()])
def test_missing_state_is_not_just_told_to_become_none(missing):
    advice = "None marks a missing symbol in the observations, but a state cannot be"
    with raises(ValueError, f"position 1: found {missing}; {advice} missing"):
        estimate((["A", missing, "B"], "aab"))


@pytest.mark.parametrize(
    ("runs", "options", "error", "message"),
    [
        ([], {}, ValueError, "nothing to train on"),
        ([("", "")], {"states": "a", "symbols": "x"}, ValueError, "nothing to train"),
        ([("a", [None])], {}, ValueError, "nothing to train on"),
        (["FL", "16"], {}, TypeError, "run 0 is not a (states, observations) tuple"),
        ([("F", "L", "F")], {}, TypeError, "is not a (states, observations) tuple"),
        ([[("FL", "16"), ("LL", "66")]], {}, TypeError, "estimate(*runs)"),
        ([["F", "L"], ["1", "6"]], {}, TypeError, "estimate((states, observations))"),
        ([(["a", None], "xx")], {}, TypeError, "run 0, position 1: None is not one"),
        ([("a", [["x"]])], {}, TypeError, "run 0, position 0: ['x'] is not one"),
        ([("a", [("x", [])])], {}, TypeError, "position 0: ('x', []) is not one"),
        ([("a", [{"a": 1}])], {}, TypeError, "position 0: {'a': 1} is not one"),
        ([("a", {"x"})], {}, TypeError, "run 0 must be a flat, ordered sequence"),
        ([({"a": 1}, "x")], {}, TypeError, "run 0 must be a flat, ordered sequence"),
        ([("aa", [1, nan])], {}, ValueError, "position 1: found nan; None marks a"),
        ([([nan], "x")], {}, ValueError, "position 0: found nan; None marks a"),
        ([("a", [(1, nan)])], {}, ValueError, "found (1, nan); None marks a"),
        ([("a", "x")], {"symbols": [nan]}, ValueError, "symbols: found nan"),
        ([("a", "x")], {"states": [None]}, TypeError, "states: None is not one"),
        ([("a", "x")], {"pseudocount": -1}, ValueError, "pseudocount is -1, but"),
        ([("a", "x")], {"pseudocount": nan}, ValueError, "pseudocount is nan, but"),
        ([("a", "x")], {"pseudocount": inf}, ValueError, "pseudocount is inf, but"),
        ([("a", "x")], {"pseudocount": "1"}, TypeError, "pseudocount is '1', not a"),
    ],
)
def test_estimate_refuses(runs, options, error, message):
    with raises(error, message):
        estimate(*runs, **options)


def test_pairs_given_to_estimate_are_told_how_to_become_a_run():
    pairs = [("B", "a"), ("M", "b")]
    with raises(TypeError, "(state, symbol) pairs, state first: ") as caught:
        estimate(pairs)
    (advice,) = re.findall(r"state first: (.*)\.", str(caught.value))
    model = eval(advice, {"estimate": estimate, "pairs": pairs})
    assert model.start == {"B": 1, "M": 0}
    assert model.transition["B"] == {"B": 0, "M": 1}
    assert model.emission["M"] == {"a": 0, "b": 1}


def test_estimate_needs_little_more_memory_than_its_result():
    run = [word % 20 for word in range(700)], range(700)
    result, peak = memory_of(lambda: estimate(run, pseudocount=0.1))
    assert peak < 2.5 * result


# Learning: a random guess -------------------------------------------------------------


@pytest.mark.parametrize("stay", [None, 0.999])
def test_random_model_has_every_cell_and_no_two_rows_alike(stay):
    states, symbols = iter(["b", 0, "", "b"]), ["", "x", "", 0, ""]
    model = random_model(states, symbols, random.Random(1), stay=stay)
    moves, dice = list(model.transition.values()), list(model.emission.values())
    for row in [model.start, model.transition, model.emission, *moves]:
        assert list(row) == ["b", 0, ""]
    assert [list(die) for die in dice] == [["", "x", 0]] * 3
    drawn = [p for p in cells_of(model).values() if p != stay]
    assert len(set(drawn)) == len(drawn) == (18 if stay else 21)
    assert min(drawn) > 0
    if stay:
        assert [model.transition[state][state] for state in model.start] == [stay] * 3


def test_random_model_has_no_zero_at_either_end_of_the_random_numbers():
    model = random_model("ab", "xy", scripted(*[0.0, 1 - 2**-53] * 5))
    assert all(p > 0 for p in cells_of(model).values())


@pytest.mark.parametrize("stay", [0, Fraction(1, 2), 1])
def test_stay_is_kept_but_a_lone_state_always_stays(stay):
    assert random_model("ab", "x", stay=stay).transition["a"]["b"] == 1 - stay
    assert random_model("a", "x", stay=stay).transition == {"a": {"a": 1}}


def test_seed_gives_the_same_random_model_from_a_set():
    random.seed(4)
    from_set = random_model("AB", set("abcdefgh"))
    assert from_set == random_model("AB", "abcdefgh", random.Random(4))


@pytest.mark.parametrize(
    ("arguments", "stay", "error", "message"),
    [
        (("", "x"), None, ValueError, "at least one state and one symbol"),
        (("a", ""), None, ValueError, "at least one state and one symbol"),
        (("a", ["x", nan]), None, ValueError, "symbols: found nan; None marks"),
        (([None], "x"), None, TypeError, "states: None is not one state"),
        (("a", "x", 7), None, TypeError, "rng must be a random.Random(seed), not 7"),
        (("a", "x"), 1.01, ValueError, "stay is 1.01, but must be from 0 to 1"),
        (("ab", "x"), -0.1, ValueError, "stay is -0.1"),
    ],
)
def test_random_model_refuses(arguments, stay, error, message):
    with raises(error, message):
        random_model(*arguments, stay=stay)


def test_count_in_place_of_names_is_told_to_pass_a_range():
    advice = "takes names, not a count; to number them from 0, pass"
    with raises(TypeError, f"states {advice} range(3)"):
        random_model(3, 2)
    with raises(TypeError, f"symbols {advice} range(2)"):
        random_model(range(3), 2)
    for argument in ("states", "symbols"):
        with raises(TypeError, f"{argument} {advice} range(2)"):
            estimate(([0, 1], [1, 1]), **{argument: 2})
    with raises(TypeError, f"states {advice} range("):
        random_model(Int64(3), "x")
    assert list(random_model(range(3), range(2)).start) == [0, 1, 2]


def test_sticky_guess_finds_long_runs():
    rng = random.Random(1)
    rows = [0.35, 0.15] * 2, [0.15, 0.35] * 2
    dice = [dict(zip("ACGT", row, strict=True)) for row in rows]
    bases = [roll(die, rng) for die in dice * 2 for _ in range(300)]
    guess = random_model("ab", bases, rng, stay=0.999)
    *_, (trained, _) = baum_welch(guess, bases, tolerance=0.01)
    path, _ = viterbi(trained, bases)
    changes = [at for at in range(1, 1200) if path[at] != path[at - 1]]
    assert changes == approx([300, 600, 900], abs=25)


# Learning: expected counts and Baum-Welch ---------------------------------------------


def test_expected_counts_match_enumeration():
    for model, seen, joint in POSSIBLE:
        counts, log_p = expected_counts(model, seen[:2], [], seen)
        exact = counts_by_enumeration(model, [seen[:2], seen])
        assert dict(rows_of(counts)) == {
            name: approx({key: exact[name][key] for key in row}, abs=1e-12)
            for name, row in rows_of(vars(model))
        }
        assert {type(row) for _, row in rows_of(counts)} == {dict}
        p = sum(joint.values()) * sum(every_path(model, seen[:2]).values())
        assert log_p == approx(log(p), abs=1e-12)


def test_expected_counts_of_one_then_six():
    # Out of 7200: FF 95, FL 15, LF 6, LL 162.
    counts, log_p = expected_counts(casino(), "16")
    assert list(counts) == ["start", "transition", "emission"]
    assert counts["start"]["F"] == approx(110 / 278)
    assert counts["transition"]["F"]["L"] == approx(15 / 278)
    assert log_p == approx(log(278 / 7200))


@pytest.mark.parametrize("pseudocount", [0, Fraction(1, 2)])
def test_one_update_matches_enumeration(pseudocount):
    for model, seen, _ in POSSIBLE[:250]:
        sequences = [seen[:2], [], seen]
        steps = list(islice(baum_welch(model, *sequences, pseudocount=pseudocount), 2))
        assert steps[0][0] == model
        exact = update_by_enumeration(model, sequences, pseudocount)
        assert cells_of(steps[1][0]) == approx(exact, rel=1e-11, abs=0)
        for each, log_p in steps:
            parts = [log_likelihood(each, sequence) for sequence in sequences]
            assert log_p == approx(sum(parts), abs=1e-12)


def test_pseudocount_keeps_an_unseen_symbol_possible():
    *_, (plain, _) = baum_welch(casino(), "12346666")
    assert log_likelihood(plain, "5") == -inf
    # The two dice end up alike, each with half of the 8 rolls and 6 pseudocounts.
    *_, (smoothed, _) = baum_welch(casino(), "12346666", pseudocount=1)
    assert exp(log_likelihood(smoothed, "5")) == approx(1 / 10, abs=1e-3)


def test_training_keeps_as_typed_rows_that_it_does_not_count():
    partial = HMM({"a": 0.5}, {"a": {"a": 0.3}}, {"a": {"x": 0.1}}, as_typed=True)
    *_, (trained, log_p) = baum_welch(partial, "x", fixed="start")
    assert trained == with_dice(partial, {"x": 1})
    assert log_p == approx(log(0.5))


def test_training_never_lowers_the_likelihood():
    for model, seen, _ in POSSIBLE[:100]:
        logs = [log_p for _, log_p in islice(baum_welch(model, seen, tolerance=0), 8)]
        assert len(logs) == 8
        assert all(new > old - 1e-12 for old, new in pairwise(logs))


# Jason Eisner's ice-cream spreadsheet (2002), with the likelihood at each iteration.
EISNER = HMM(
    {"C": 0.5, "H": 0.5},
    {
        "C": {"C": 0.8, "H": 0.1, "end": 0.1},
        "H": {"C": 0.1, "H": 0.8, "end": 0.1},
        "end": {"end": 1},
    },
    {
        "C": {"1": 0.7, "2": 0.2, "3": 0.1},
        "H": {"1": 0.1, "2": 0.2, "3": 0.7},
        "end": {"$": 1},
    },
)
ICE_CREAMS = "233232322313311121113121112332322"
EISNERS_LIKELIHOODS = [
    9.12756490829306e-19,
    1.1041423664467735e-16,
    2.419772128339187e-16,
    3.28791803876315e-16,
    3.865266611216784e-16,
    4.2007031688997384e-16,
    4.371074944743232e-16,
    4.451895728853396e-16,
    4.489080596453588e-16,
    4.505958429602377e-16,
    4.513572822841109e-16,
]


def test_eisners_ice_cream():
    steps = islice(baum_welch(EISNER, ICE_CREAMS + "$"), 11)
    likelihoods = [exp(log_p) for _, log_p in steps]
    assert likelihoods == approx(EISNERS_LIKELIHOODS, rel=1e-11, abs=0)


def test_rough_guess_gets_near_the_casino():
    _, rolls = sample(casino(), 3000, random.Random(1))
    loaded = {**dict.fromkeys("12345", 0.14), "6": 0.3}
    guess = with_dice(casino(0.2, 0.2), casino().emission["F"], loaded)
    *_, (trained, log_p) = islice(baum_welch(guess, rolls, tolerance=0.05), 100)
    assert log_p > log_likelihood(casino(), rolls)
    for state in "FL":  # the margins allow for the noise in 3,000 rolls
        assert trained.emission[state] == approx(casino().emission[state], abs=0.07)
        assert trained.transition[state] == approx(casino().transition[state], abs=0.07)


SHORT_ROLLS = "3151162464466442453113216311641521336251445436316566265666666511664531"


@pytest.mark.parametrize("options", [{}, {"tolerance": 0.01}, {"tolerance": 99}])
def test_training_ends_when_likelihood_and_probabilities_first_settle(options):
    steps = list(islice(baum_welch(casino(), SHORT_ROLLS, **options), 2000))
    tolerance = options.get("tolerance", 1e-6)
    cells = [cells_of(model).values() for model, _ in steps]
    moved = [
        max(abs(a - b) for a, b in zip(*pair, strict=True)) for pair in pairwise(cells)
    ]
    changes = [abs(new - old) for (_, old), (_, new) in pairwise(steps)]
    calm = [
        max(a, b, move) < tolerance and b <= a
        for (a, b), move in zip(pairwise(changes), moved[1:], strict=True)
    ]
    assert calm.index(True) == len(calm) - 1


def coins(a, b):
    """Return two coins that never switch, with these chances of heads."""
    return with_dice(casino(0, 0), {"H": a, "T": 1 - a}, {"H": b, "T": 1 - b})


@pytest.mark.parametrize(
    ("table", "model", "data"),
    [
        ("start", casino(), [[{"F": 1.001, "L": 1}]]),
        ("transition", casino(0.5, 0.5), [[{"F": 1}, {"F": 1.001, "L": 1}]]),
        ("emission", coins(0.5001, 0.4999), ["HH", "TT", "HT"]),
    ],
)
def test_training_goes_on_while_any_table_moves(table, model, data):
    fixed = {"start", "transition", "emission"} - {table}
    steps = list(islice(baum_welch(model, *data, fixed=fixed), 9))
    assert steps[2][1] == approx(steps[0][1], abs=1e-6)  # the likelihood is flat
    assert len(steps) == 9


def test_small_changes_that_are_growing_do_not_end_training():
    guess = random_model("ab", "xyz", random.Random(26))
    *_, (_, log_p) = baum_welch(guess, "x" * 10 + "y" * 10 + "z" * 10, tolerance=0.01)
    # One state gives one letter, and is left once; the other shares out the rest.
    assert log_p == approx(9 * log(0.9) + log(0.1) + 20 * log(0.5), abs=0.005)  # -17.11


def test_training_goes_on_while_a_probability_falls():
    # An update takes 0.006 * 2/9 = 0.0013 from the start of 0: half for each other.
    stay = {state: {state: 1} for state in range(3)}
    model = HMM(dict.fromkeys(stay, 1 / 3), stay)
    seen = [{0: 0.994, 1: 1, 2: 1}]
    assert len(list(islice(baum_welch(model, seen, tolerance=0.001), 9))) == 9


def test_training_ends_when_nothing_changes():
    assert len(list(islice(baum_welch(coin(), "xy"), 9))) == 3


HALVES, ROLLED = {"a": 0.5, "b": 0.5}, casino().emission["F"]


def nearly_twins(p):
    return with_dice(casino(0.5, 0.5), {"a": p, "b": 1 - p}, HALVES)


def test_slow_beginning_does_not_pass_for_convergence():
    *_, (_, log_p) = baum_welch(nearly_twins(0.5005), "ab" * 50)
    assert log_p == approx(0, abs=1e-6)  # the two states take turns


@pytest.mark.parametrize(
    "fixed", ["start", ["transition"], ("emission", "start"), {"emission"}]
)
def test_fixed_tables_are_held(fixed):
    *_, (trained, _) = islice(baum_welch(casino(), SHORT_ROLLS, fixed=fixed), 3)
    for name in ("start", "transition", "emission"):
        assert (getattr(trained, name) == getattr(casino(), name)) == (name in fixed)


def test_state_never_visited_or_never_left_keeps_its_row():
    never_left, _ = train_once(ONE_WAY, "xxxy")[1]
    assert never_left.transition == {
        "a": approx({"a": 2 / 3, "b": 1 / 3}),
        "b": {"b": 1},
    }
    never_visited, _ = train_once(UNDERDOG, "y")[1]
    assert never_visited.emission["a"] == UNDERDOG.emission["a"]


@pytest.mark.parametrize("pseudocount", [0, 1])
def test_training_that_stalls_is_refused_at_the_end(pseudocount):
    steps = baum_welch(nearly_twins(0.5), "ab" * 50, pseudocount=pseudocount)
    assert [log_p for _, log_p in islice(steps, 3)] == approx([100 * log(0.5)] * 3)
    with pytest.raises(ValueError, match="stalled: 'F' and 'L' .* random_model"):
        list(steps)


def test_twins_may_have_unequal_shares_and_float_noise():
    dice = {"a": 0.3, "b": 0.7}, {"a": 1 - 0.7, "b": 0.7}
    guess = dataclasses.replace(
        with_dice(casino(), *dice), start={"F": 2 / 3, "L": 1 / 3}
    )
    with raises(ValueError, "stalled: 'F' and 'L' are twins"):
        list(baum_welch(guess, "a" * 40 + "b" * 40, "ab"))


def equal_moves(*dice):
    even = dict.fromkeys(range(len(dice)), 1 / len(dice))
    return HMM(even, dict.fromkeys(even, even), dict(enumerate(dice)))


THIRDS = dict.fromkeys("xyz", 1 / 3)
THREE_RUNS = "x" * 20 + "y" * 20 + "z" * 20


@pytest.mark.parametrize("third", [[0.8, 0.1, 0.1], [0.1, 0.45, 0.45]])
def test_twins_beside_a_third_state_are_refused(third):
    guess = equal_moves(THIRDS, dict(zip("xyz", third, strict=True)), THIRDS)
    with raises(ValueError, "stalled: 0 and 2 are twins"):
        list(baum_welch(guess, THREE_RUNS))
    with raises(ValueError, "stalled"):  # this evidence is the same for both twins
        list(baum_welch(guess, [*THREE_RUNS, None, {0: 1, 1: 2, 2: 1}]))


def test_guess_without_twins_reaches_what_they_miss():
    guess = random_model("abc", "xyz", random.Random(1), stay=0.9)
    *_, (_, log_p) = baum_welch(guess, THREE_RUNS)
    assert log_p == approx(2 * (19 * log(0.95) + log(0.05)), abs=1e-4)  # -7.94


def test_dice_that_began_apart_may_end_alike():
    *_, (_, log_p) = baum_welch(coins(0.6, 0.4), "HHTHT", "HTHTH", "THHHT")
    assert log_p == approx(9 * log(0.6) + 6 * log(0.4), abs=1e-5)  # -10.095175


@pytest.mark.parametrize("model", [casino(), with_dice(casino(), *[ROLLED] * 2)])
def test_evidence_that_tells_states_apart_is_no_stall(model):
    seen = [{"F": 1}, "1", "6", {"F": 1}, {"L": 1}, "1", "6", {"L": 1}]
    *_, (_, log_p) = baum_welch(model, seen)
    assert log_p > 3 * log(3 / 4) + log(1 / 4) + 4 * log(1 / 2) - 1e-4  # FFFFLLLL


def test_chain_of_equal_dice_learns_a_motif():
    die = dict.fromkeys("ACGT", 0.25)
    chain = HMM({0: 1}, {0: {1: 1}, 1: {2: 1}, 2: {2: 1}}, dict.fromkeys(range(3), die))
    *_, (trained, log_p) = baum_welch(chain, "AAG")
    assert log_p == 0
    assert [trained.emission[state][base] for state, base in enumerate("AAG")] == [
        1
    ] * 3


def test_close_coins_that_never_switch_end_normally():
    *_, (_, log_p) = baum_welch(coins(0.505, 0.495), "HHTT", "HTHT", "THHT")
    assert log_p == approx(12 * log(0.5))


def nearly_uniform(symbols, seed):
    rng = random.Random(seed)

    def die(faces):
        return {face: 1 + 0.005 * rng.random() for face in faces}

    moves, dice = ({state: die(faces) for state in "ab"} for faces in ("ab", symbols))
    return HMM(die("ab"), moves, dice, normalize=True)


@pytest.mark.parametrize("seed", range(5))
def test_nearly_uniform_guess_climbs_off_its_plateau(seed):
    guess = nearly_uniform("xy", seed)
    *_, (_, log_p) = baum_welch(guess, "x" * 40 + "y" * 40)
    assert log_p == approx(39 * log(39 / 40) + log(1 / 40), abs=1e-4)


def test_any_sequence_may_tell_equal_dice_apart():
    for data in (["ab", [{"F": 1}]], [[{"F": 1}], "ab"]):
        steps = baum_welch(nearly_twins(0.5), *data, fixed=["start", "transition"])
        assert list(steps)[-1][1] == approx(3 * log(0.5))


def test_posteriors_a_thousandth_out_of_proportion_are_no_twins():
    seen = ["a", "b", {"F": 1.001, "L": 1}]
    steps = baum_welch(nearly_twins(0.5), seen, fixed=["start", "transition"])
    assert list(steps)[-1][1] == approx(log(0.5 * 0.5 * 1.0005))


def test_posteriors_that_agree_at_only_some_positions_are_no_twins():
    seen = ["a", "b", {"F": 0.6, "L": 0.2}, {"F": 0.2, "L": 0.6}]
    steps = baum_welch(nearly_twins(0.5), seen, fixed=["start", "transition"])
    trained, log_p = list(steps)[-1]
    assert [c["F"] for c in posterior(trained, seen)] == approx([0.5, 0.5, 0.75, 0.25])
    assert log_p == approx(log(0.5 * 0.5 * 0.4 * 0.4))


def test_twins_are_found_in_any_group_of_equal_dice():
    other = {"x": 0.8, "y": 0.1, "z": 0.1}
    guess = equal_moves(THIRDS, other, THIRDS, other, other)
    marks = {0: 1, 1: 2, 2: 3, 3: 4, 4: 4}  # tells all apart but 3 and 4
    with raises(ValueError, "stalled: 3 and 4 are twins"):
        list(baum_welch(guess, [*"xyz", marks], fixed=["start", "transition"]))


def test_twins_are_found_with_an_equal_die_listed_between_them():
    guess = equal_moves(THIRDS, THIRDS, THIRDS)
    marks = {0: 1, 1: 2, 2: 1}
    with raises(ValueError, "stalled: 0 and 2 are twins"):
        list(baum_welch(guess, [*"xyz", marks], fixed=["start", "transition"]))


def test_twins_may_list_their_faces_differently():
    first = {0: 0.2, "": 0.3, "z": 0, "unseen": 0.5}
    second = {"also unseen": 0.5, "": 0.3, 0: 0.2}
    guess = equal_moves(first, {0: 0.5, "z": 0.5}, second)
    with raises(ValueError, "stalled: 0 and 2 are twins"):
        list(baum_welch(guess, [0, "", "z", ""]))


def test_dice_with_different_faces_are_never_compared(monkeypatch):
    size = 1200
    moves = {state: {(state + 1) % size: 1} for state in range(size)}
    dice = {state: {(state, "x"): 0.5, (state, "y"): 0.5} for state in moves}
    seen = [(step % size, "xy"[step // size]) for step in range(2 * size)]
    monkeypatch.setattr(hmm_ref, "isclose", lambda *_: pytest.fail("compared"))
    *_, (_, log_p) = baum_welch(HMM({0: 1}, moves, dice), seen)
    assert log_p == approx(2 * size * log(0.5))


def test_dice_that_differ_on_any_symbol_are_no_twins():
    dice = [{0: p, "": 0.5 - p, "z": 0.5} for p in (0.1, 0.4)]
    *_, (_, log_p) = baum_welch(with_dice(casino(0, 0), *dice), [0, "", "z"])
    assert log_p == approx(3 * log(1 / 3))


def test_near_twins_beside_a_third_state_are_no_stall():
    guess = equal_moves(HALVES, {"a": 0.501, "b": 0.499}, {"c": 0.5, "d": 0.5})
    *_, (_, log_p) = baum_welch(guess, "aabbcd", fixed=["start", "transition"])
    assert log_p == approx(4 * log(1 / 3) + 2 * log(1 / 6))


def test_twins_with_nothing_to_learn_are_no_stall():
    one_face = equal_moves({"a": 1, "b": 0}, {"a": 1, "b": 0}, {"b": 1})
    *_, (_, log_p) = baum_welch(one_face, "abab")
    assert log_p == approx(0)
    *_, (_, log_p) = baum_welch(equal_moves(HALVES, HALVES), "aaaa")
    assert log_p == approx(0)
    unvisited = HMM(
        {0: 1}, {s: {s: 1} for s in range(3)}, dict.fromkeys(range(3), HALVES)
    )
    *_, (_, log_p) = baum_welch(unvisited, "abab", pseudocount=1)
    assert log_p == approx(4 * log(0.5))


def test_equal_dice_are_no_stall_if_they_are_not_being_learned():
    twins = nearly_twins(0.5)
    *_, (_, log_p) = baum_welch(twins, "abab", fixed="emission")
    assert log_p == approx(4 * log(0.5))
    for model in (twins, dataclasses.replace(twins, emission={})):
        *_, (trained, _) = baum_welch(model, [{"F": 1}, {"F": 1}, {"L": 1}])
        assert trained.transition["F"] == approx({"F": 0.5, "L": 0.5})
        assert trained.emission == model.emission


def test_left_to_right_model_with_equal_dice_separates():
    even = {"x": 0.5, "y": 0.5}
    *_, (trained, _) = baum_welch(with_dice(ONE_WAY, even, even), "xxxxyyyy")
    assert trained.emission["a"]["x"] == approx(1, abs=1e-4)
    assert trained.emission["b"]["y"] == approx(1, abs=1e-4)


def test_states_may_come_to_emit_alike():
    *_, (trained, log_p) = baum_welch(casino(), "6666")
    assert [die["6"] for die in trained.emission.values()] == [1, 1]
    assert log_p == approx(0)


@pytest.mark.parametrize(
    ("sequences", "options", "error", "message"),
    [
        ([], {}, ValueError, "nothing to train on"),
        (["", iter([])], {}, ValueError, "nothing to train on"),
        (["x", "xyx"], {}, ValueError, "sequence 1: no path can produce 'x' at pos"),
        (["", "x?"], {}, ValueError, "sequence 1: unknown symbol '?' at position 1"),
        ([["xx", "xy"]], {}, ValueError, "sequence 0: unknown symbol 'xx'"),
        ([["xx", "xy"]], {}, ValueError, "is a whole sequence, write *sequences"),
        ([[["x"], ["x"]]], {}, TypeError, "is a whole sequence, write *sequences"),
        (["", [{"c": 1}]], {}, ValueError, "sequence 1: at position 0, unknown state"),
        (["x"], {"fixed": ["emissions"]}, ValueError, "not 'emissions'"),
        (["x"], {"tolerance": -1}, ValueError, "tolerance is -1"),
        (["x"], {"pseudocount": -1}, ValueError, "pseudocount is -1"),
        (["x", {"x"}], {}, TypeError, "sequence 1 must be a flat, ordered sequence"),
        (["x"], {"tolerance": None}, TypeError, "tolerance is None"),
    ],
)
def test_baum_welch_refuses(sequences, options, error, message):
    with raises(error, message):
        next(baum_welch(ONE_WAY, *sequences, **options))


BURST = [0, 0, 0, 0, 1, 1, 1, 0, 0, 0]
CHANNEL = HMM(
    {"G": 0.5, "B": 0.5},
    {"G": {"G": 0.7, "B": 0.3}, "B": {"G": 0.5, "B": 0.5}},
    {"G": {0: 1}, "B": {0: 0.5, 1: 0.5}},
)


def assert_learns_the_burst(*sequences):
    """By hand: G gives the 0s and is left once in six moves, and B once in three."""
    *_, (trained, log_p) = baum_welch(CHANNEL, *sequences)
    assert trained.transition["G"]["B"] == approx(1 / 6, abs=1e-5)
    each = log((5 / 6) ** 5 * (1 / 6) * (2 / 3) ** 2 * (1 / 3))  # -4.6129
    assert log_p == approx(len(sequences) * each, abs=1e-5)


@pytest.mark.parametrize(
    ("steps", "error"),
    [
        pytest.param([[symbol] for symbol in BURST], TypeError, id="hmmlearn"),
        pytest.param([(symbol, None) for symbol in BURST], ValueError, id="NLTK"),
    ],
)
def test_wrapped_step_is_told_to_pass_its_symbol_alone(steps, error):
    with raises(error, "if it is one step, pass its symbol alone"):
        train_once(CHANNEL, steps)
    assert_learns_the_burst([step[0] for step in steps])


def test_list_of_sequences_is_told_to_write_a_star():
    sequences = [BURST, BURST]
    with raises(TypeError, "If that item is a whole sequence, write *sequences"):
        train_once(CHANNEL, sequences)
    assert_learns_the_burst(*sequences)


def test_array_of_one_sequence_is_told_to_pass_its_column_or_row():
    across, down = Matrix([BURST]), Matrix([symbol] for symbol in BURST)
    for array, sequence in [(across, across[0]), (down, [row[0] for row in down])]:
        with raises(TypeError, COLUMN_OR_ROW):
            train_once(CHANNEL, array)
        assert_learns_the_burst(sequence)


def test_array_of_several_sequences_is_told_to_pass_each():
    array = Matrix([BURST, BURST])
    with raises(TypeError, "several sequences, pass each as an argument of its own"):
        train_once(CHANNEL, array)
    assert_learns_the_burst(*array)


# Tables by hand -----------------------------------------------------------------------


@pytest.mark.parametrize("combine", [max, sum])
def test_trellis_is_exact(combine):
    for model, seen, _ in CASES:
        table = trellis(model, seen, combine)
        assert table == columns_by_enumeration(model, seen, combine)
        assert {type(p) for column in table for p in column.values()} == {Fraction}


@pytest.mark.parametrize("combine", [max, sum])
def test_float_trellis_refuses_to_underflow(combine):
    # The cell for "b" is 0.5e-(position + 1), and normal floats end at 2.2e-308.
    last = trellis(UNDERDOG, "x" * 307, combine)[-1]
    assert last["b"] == approx(0.5e-307, rel=1e-9, abs=0)
    with raises(ValueError, "'b' underflows at position 307: use viterbi or forward"):
        trellis(UNDERDOG, COMEBACK, combine)


def test_whole_numbers_among_fractions_keep_the_trellis_exact():
    row = {"a": Fraction(1, 3), "b": Fraction(2, 3)}
    first, second = trellis(HMM({"a": 1}, {"a": row, "b": row}), [None, None])
    assert first["b"] + second["b"] == Fraction(2, 3)  # a float 0.0 would round it


def test_trellis_tells_a_true_zero_from_underflow():
    assert trellis(ONE_WAY, "xyx") == [
        {"a": 1, "b": 0},
        {"a": 0, "b": 0.5},
        {"a": 0, "b": 0},
    ]
    assert trellis(UNDERDOG, "yx")[-1] == {"a": 0, "b": approx(0.045)}
    always_fair = dataclasses.replace(casino(0.0, 0.0), start={"F": 1.0, "L": 0.0})
    assert trellis(always_fair, [None, None]) == [{"F": 1, "L": 0}] * 2
    with raises(ValueError, "underflows at position 1"):
        trellis(coin(emission={"a": {"x": 1, "y": 1e-200}}), "yy")


def test_trellis_refuses_densities_that_leave_the_range_of_floats():
    with raises(ValueError, "'F' overflows at position 1"):
        trellis(casino(), [{"F": 1e200}] * 2)
    with raises(ValueError, "'L' underflows at position 1"):  # on the way in
        trellis(casino(1e-20), [{"F": 1e-300}, {"L": 1e300}])


def test_trellis_is_viterbis_by_default():
    last = {"1": Fraction(1, 60), "2": Fraction(1, 100), "3": Fraction(3, 200)}
    assert trellis(urns(), "RBR")[-1] == last


def test_fraction_trellis_goes_below_the_smallest_float():
    model = coin(emission={"a": dict.fromkeys("xy", Fraction(1, 2))})
    assert trellis(model, "x" * 1100)[-1] == {"a": Fraction(1, 2**1100)}


def test_format_trellis_stars_viterbis_path():
    cases = [(model, seen) for model, seen, _ in POSSIBLE[:150]]
    for model, seen in [*cases, (urns(), "BBRRRBRRBRRB")]:
        states = list(model.transition)
        rows = format_trellis(model, seen).splitlines()[1:]
        stars = [(at, n) for n, row in enumerate(rows) for at in star_offsets(row)]
        assert [states[n] for _, n in sorted(stars)] == viterbi(model, seen)[0]


def star_offsets(row):
    return [match.start() for match in re.finditer(r"\*", row)]


@pytest.mark.parametrize("kind", [Fraction, float])
def test_format_trellis_names_every_tied_predecessor(kind):
    # Into a: 0.6 * 0.6 = 0.4 * 0.9, which floats tell apart.  Into b: 0.24 > 0.04.
    start = {"a": kind("0.6"), "b": kind("0.4")}
    model = HMM(start, {"a": start, "b": {"a": kind("0.9"), "b": kind("0.1")}})
    assert format_trellis(model, [None, None], digits=2).replace(" *", "").split() == [
        *["None", "None"],
        *["a", "0.6", "0.36", "(a,b)"],
        *["b", "0.4", "0.24", "(a)"],
    ]


def test_small_floats_do_not_tie_for_being_small():
    tiny = {"F": 1e-100, "L": 1e-100}
    assert "4.75e-101 (F) *" in format_trellis(casino(), [tiny, None])


def test_trellis_holds_the_smallest_and_largest_normal_floats():
    for p in (sys.float_info.min, sys.float_info.max):
        assert trellis(coin(), [{"a": Float64(p)}]) == [{"a": p}]


def test_fractions_below_the_smallest_float_neither_tie_nor_print_as_zero():
    tiny = dict.fromkeys("123", Fraction(1, 10**200))
    last_row = format_trellis(urns(), [tiny, tiny, None], digits=3).splitlines()[-1]
    assert "8.33e-402 (3)" in last_row  # 1/3 * 0.5 * 0.5


@pytest.mark.parametrize(
    ("digits", "expected"),
    [
        (None, ["       x       evidence", "a      0.6667  2/3", "other  -inf    0"]),
        (1, ["       x     evidence", "a      0.7   0.7", "other  -inf  0"]),
    ],
)
def test_format_table(digits, expected):
    table = [{"a": 2 / 3, "other": -inf}, {"a": Fraction(2, 3)}]
    text = format_table(iter(table), iter(["x", {"a": 1}]), digits=digits)
    assert text.splitlines() == expected


@pytest.mark.parametrize(
    ("cell", "digits", "text"),
    [
        (Fraction(3087, 40000), 4, "0.07718"),  # 0.077175
        (Fraction(1, 8), 2, "0.13"),
        (Fraction(1, 8) - Fraction(1, 10**40), 2, "0.12"),
        (Fraction(1, 3), 20, "0.33333333333333333333"),
        (Fraction(999, 1000), 2, "1"),
        (Fraction(25, 10**6), 1, "3e-05"),
        (Fraction(25, 10**401), 1, "3e-400"),
        (Fraction(0), 3, "0"),
        (123456, None, "123456"),
        (125, 2, "1.3e+02"),
        (0.35 * 0.5, 2, "0.18"),  # as a float, it is just under 0.175
        (0.17499999, 2, "0.17"),
        (-0.15625, None, "-0.1563"),
        (1 / 3, 14, "0.33333333333333"),
    ],
)
def test_numbers_are_rounded_as_by_hand(cell, digits, text):
    assert format_table([{"a": cell}], "x", digits=digits) == f"   x\na  {text}"


@pytest.mark.parametrize(("digits", "error"), [(0, ValueError), ("2", TypeError)])
def test_bad_digits_are_refused(digits, error):
    with raises(error, "digits must be"):
        format_trellis(urns(), "RB", digits=digits)


def test_format_table_does_not_take_rows_for_columns():
    with raises(TypeError, "table must be a flat, ordered sequence, not this dict"):
        format_table(casino().transition, "FL")
    with raises(TypeError, "a column must be a dict, not [0.5, 0.5]"):
        format_table([[0.5, 0.5]], "x")


def test_model_prints_a_row_per_state_with_every_cell():
    assert str(ONE_WAY).splitlines() == [
        "   start  to a  to b  emits x  emits y  emits z",
        "a  1      0.5   0.5   1        0        0",
        "b  0      0     1     0        1        0",
    ]


def test_format_model_follows_names_whatever_their_order():
    start, moves = {2: 0.125, 1: 0.875}, {1: {2: 1 / 3, 1: 2 / 3}, 2: {1: 1}}
    assert format_model(HMM(start, moves), digits=2).splitlines() == [
        "   start  to 1  to 2",
        "1  0.88   0.67  0.33",
        "2  0.13   1     0",
    ]
    model = HMM(start, moves, {2: {1: 1}, 1: {"start": 1}})
    assert format_model(model).splitlines()[:2] == [
        "   start  to 1    to 2    emits 1  emits start",
        "1  0.875  0.6667  0.3333  0        1",
    ]


def test_tables_print_0_as_a_name():
    model = HMM({0: 1}, {0: {0: 0.25, 1: 0.75}, 1: {0: 1}}, {0: {0: 1}, 1: {1: 1}})
    assert format_model(model).splitlines() == [
        "   start  to 0  to 1  emits 0  emits 1",
        "0  1      0.25  0.75  1        0",
        "1  0      1     0     0        1",
    ]
    assert format_trellis(model, [0, 0, 1]).splitlines() == [
        "   0    0           1",
        "0  1 *  0.25 (0) *  0",
        "1  0    0           0.1875 (0) *",
    ]


def test_format_trellis_marks_nothing_that_cannot_happen():
    assert format_trellis(ONE_WAY, "xyx").splitlines() == [
        "   x  y        x",
        "a  1  0        0",
        "b  0  0.5 (a)  0",
    ]


def test_format_trellis_with_sum_has_no_marks():
    # F: (1/12 * 0.95 + 1/4 * 0.1) / 6.  L: (1/12 * 0.05 + 1/4 * 0.9) / 10.
    assert format_trellis(casino(), "61", sum).splitlines() == [
        "   6        1",
        "F  0.08333  0.01736",
        "L  0.25     0.02292",
    ]


# Checks: every function that takes a model and observations ---------------------------


def log_joint_of_four(model, observations):
    return log_joint(model, [next(iter(model.start))] * 4, observations)


READERS = [viterbi, three_best, log_joint_of_four, trellis, format_trellis, forward]
READERS += [backward, log_likelihood, posterior, expected_counts, train_once]


@pytest.mark.parametrize("kind", [set, frozenset])
def test_set_of_observations_is_told_to_pass_a_list(kind):
    with pytest.raises(TypeError, match="set; pass a list, in the order you mean$"):
        viterbi(casino(), kind("1236"))


TABLES = [Matrix, PolarsFrame, ArrowTable, GroupBy]


@pytest.mark.parametrize("kind", [Counter, dict.fromkeys, *TABLES])
def test_table_of_observations_is_told_to_pass_one_column_or_row(kind):
    pattern = f"must be a flat, ordered sequence.*{COLUMN_OR_ROW}"
    with pytest.raises(TypeError, match=pattern):
        viterbi(casino(), kind("1236"))


def test_rows_of_an_arrow_table_do_not_pass_for_evidence():
    with raises(TypeError, f"not this ArrowTable; of a table, {COLUMN_OR_ROW}"):
        viterbi(casino(), ArrowTable([1, 6, 6]))


@pytest.mark.parametrize("kind", TABLES)
def test_table_is_refused_as_the_names(kind):
    refusal = f"must be .* {kind.__name__}.*one column"
    with pytest.raises(TypeError, match=f"^symbols {refusal}"):
        random_model("ab", kind(["the column's name"]))
    with pytest.raises(TypeError, match=f"^states {refusal}"):
        estimate(("a", "x"), states=kind(["the column's name"]))


def test_dict_its_keys_and_any_set_serve_as_the_names():
    for names in (ONE_WAY.transition, ONE_WAY.transition.keys()):
        assert list(random_model(names, "x").start) == ["a", "b"]
    assert set(random_model(ForeignSet("ab"), "x").start) == {"a", "b"}


def test_unordered_states_are_refused():
    with raises(TypeError, "states must be a flat, ordered sequence, not this set"):
        log_joint(casino(), {"F", "L"}, "16")


@pytest.mark.parametrize(
    ("observation", "error", "message"),
    [
        ({"f": 1}, ValueError, "at position 2, unknown state 'f'; known ones include"),
        ({None: 0}, ValueError, "at position 2, unknown state None"),
        ({"F": -1}, ValueError, "at position 2, evidence['F'] is -1"),
        ({"F": nan}, ValueError, "at position 2, evidence['F'] is nan"),
        ({"F": inf}, ValueError, "at position 2, evidence['F'] is inf"),
        ({"F": "1"}, TypeError, "at position 2, evidence['F'] is '1'"),
        ({"F"}, TypeError, "unknown symbol {'F'} at position 2"),
        (["2"], TypeError, "unknown symbol ['2'] at position 2"),
        (("1", []), TypeError, "unknown symbol ('1', []) at position 2"),
        (6, ValueError, "unknown symbol 6 at position 2; known ones include ['1', '2'"),
        ("\n", ValueError, "unknown symbol '\\n' at position 2"),
        (nan, ValueError, "If nothing was observed there, pass None"),
        ("7", ValueError, "if the symbol is new, it needs a place in the model"),
    ],
)
def test_bad_observation_is_refused(observation, error, message):
    with raises(error, message):
        viterbi(casino(), ["1", None, observation, "6"])


def test_message_lists_only_a_few_symbols():
    model = coin(emission={"a": dict.fromkeys(range(1000), 0.001)})
    with pytest.raises(ValueError, match=r"\[0, 1, 2, 3, 4, 5, 6, 7\]. If .* model$"):
        viterbi(model, "what")


@pytest.mark.parametrize("function", READERS)
def test_every_function_checks_even_beyond_an_impossible_symbol(function):
    with raises(ValueError, "unknown symbol '?' at position 3"):
        function(ONE_WAY, "xzx?")


def test_model_without_dice_takes_anything_but_a_symbol():
    model = HMM(casino().start, casino().transition)
    seen = [{"F": 0.5, "L": 2}, None, MappingProxyType({"F": 1}), {"L": 0, "F": 3}]
    assert viterbi(model, seen) == (["F"] * 4, approx(log(0.25 * 0.95**3 * 3)))
    into_f = 0.25 * (0.95 * 0.95 + 0.05 * 0.1) + 1 * (0.1 * 0.95 + 0.9 * 0.1)
    assert log_likelihood(model, seen) == approx(log(into_f * 0.95 * 3))
    with pytest.raises(ValueError, match="'6' at position 3; emission is empty"):
        viterbi(model, [*seen[:3], "6"])


@pytest.mark.parametrize("function", READERS)
def test_nothing_is_changed_or_printed(function, capsys):
    model, seen = casino(), ["6", None, {"L": Decimal(0), "F": 2}, "1"]
    before = copy.deepcopy((model, seen))
    assert function(model, iter(seen)) == function(model, seen)
    assert (model, seen) == before
    assert capsys.readouterr().out == ""


def test_no_observations():
    assert viterbi(casino(), "") == ([], 0.0)
    assert best_paths(casino(), "", 2) == [([], 0.0)]
    counts, log_p = expected_counts(casino(), "")
    assert (counts["start"], log_p) == ({"F": 0, "L": 0}, 0)
    assert log_joint(casino(), "", "") == 0.0
    assert log_likelihood(casino(), "") == 0.0
    for function in (trellis, forward, backward, posterior):
        assert function(casino(), "") == []
    assert format_trellis(casino(), "") == ""


# The demo -----------------------------------------------------------------------------


def labelled(label, text):
    return "".join(re.findall(rf"^{re.escape(label)} +(\w+)$", text, re.MULTILINE))


@pytest.fixture(scope="module")
def demo():
    return python("hmm_ref.py", "--seed", "0").stdout


def test_demo_shows_the_urns_and_the_casino(demo):
    assert max(map(len, demo.splitlines())) <= 80
    assert "1/60 (2) *" in demo
    assert "('121', 0.0167)" in demo
    rolls, hidden, inferred = (
        labelled(x, demo) for x in ("rolls", "hidden", "inferred")
    )
    assert len(rolls) == len(hidden) == 300
    assert len(labelled("P(loaded)", demo)) == 300
    assert hidden[0] == "F"
    assert list(inferred) == viterbi(casino(), rolls)[0]
    assert f"\n{sum(map(str.__eq__, hidden, inferred))} of 300 agree" in demo


def test_demo_counts_come_out_near_the_expected(demo):
    rows = re.findall(r"^[FL]  (\d.*)", demo, re.MULTILINE)
    cells = [float(cell) for row in rows for cell in row.split()]
    expected, counted = cells[:18], cells[18:]
    assert expected == [1, 0.9, 0.1, *[0.167] * 6] + [0, 0.2, 0.8, *[0.1] * 5, 0.5]
    assert counted == approx(expected, abs=0.03)
    assert counted != expected
    (fair,) = re.findall(r"10,000 steps, ([\d.]+)% fair", demo)
    assert float(fair) == approx(66.7, abs=3)


def test_seed_repeats_a_run_under_any_hash_seed(demo):
    assert "--seed 0:" in demo
    first = python("hmm_ref.py", hash_seed="1").stdout
    (seed,) = re.findall(r"--seed (\d+)", first)
    assert python("hmm_ref.py", "--seed", seed, hash_seed="2").stdout == first


@pytest.mark.parametrize(
    "rolls", [["6666"], ["6", "6,", "6", "6"], [" 6, 6\r\n6\t6\n"], ["6\xa06;66,"]]
)
def test_own_rolls_are_decoded_however_they_are_spaced(rolls):
    result = python("hmm_ref.py", *rolls)
    assert result.returncode == 0
    assert result.stdout.startswith("rolls     6666\ninferred  LLLL\nP(loaded) 9999\n")


def test_chance_of_loaded_is_shown_in_tenths():
    # Out of 278, the paths that are loaded at the 1 weigh 168, and at the 6, 177.
    assert labelled("P(loaded)", python("hmm_ref.py", "16").stdout) == "66"
    assert labelled("P(loaded)", python("hmm_ref.py", "1").stdout) == "3"  # 3/8


@pytest.mark.parametrize(
    ("rolls", "message"), [("1, 2, 7", "'7' at position 2"), (" ,", "no rolls")]
)
def test_bad_rolls_get_a_short_message(rolls, message):
    result = python("hmm_ref.py", rolls)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert "None" not in result.stderr  # which cannot be typed here


def test_help_works_and_import_is_silent():
    assert "--seed N" in python("hmm_ref.py", "--help").stdout
    result = python("-c", "import hmm_ref")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


# The lesson's code --------------------------------------------------------------------


def sources(text, *beginnings):
    """Return the code of each example in the text that begins in one of these ways."""
    examples = doctest.DocTestParser().get_examples(text)
    return [each.source for each in examples if each.source.startswith(beginnings)]


def run_lines(variables, **names):
    """Run the lesson's lines that set these variables, on the given names."""
    beginnings = [f"{variable} = " for variable in variables.split()]
    names = vars(hmm_ref) | names
    exec("".join(sources(LESSON, *beginnings)), names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def lesson():
    """Return the lesson's functions and models, without running its slow examples."""
    data = "BEGIN bells dna ending flow pages river shop text visits weather"
    beginnings = [f"{name} = " for name in data.split()]
    names = {}
    exec("".join(sources(LESSON, "from ", "def ", *beginnings)), names)
    return SimpleNamespace(**names)


def test_lessons_decoders_match_enumeration(lesson):
    for model, seen, joint in POSSIBLE:
        assert joint[tuple(lesson.my_viterbi(model, seen))] == max(joint.values())
        assert lesson.my_forward(model, seen) == approx(log(sum(joint.values())))
    for model, seen, _ in IMPOSSIBLE:
        assert lesson.my_forward(model, seen) == -inf
        with raises(ValueError, "no path"):
            lesson.my_viterbi(model, seen)


def test_lessons_code_keeps_a_state_that_trails_far_behind(lesson):
    assert lesson.my_viterbi(UNDERDOG, COMEBACK) == ["b"] * 401
    assert lesson.my_forward(UNDERDOG, COMEBACK) == approx(LOG_COMEBACK)
    *_, beliefs = lesson.follow(UNDERDOG, COMEBACK)
    assert beliefs == [{"a": 0, "b": 1}] * 2


def test_scaling_table_matches_enumeration(lesson):
    columns = columns_by_enumeration(lesson.weather, ["hat", "coat", "coat"], sum)
    totals = [1, *(sum(column.values()) for column in columns)]
    expected = {"sun": [], "rain": [], "total": []}
    for column, (before, now) in zip(columns, pairwise(totals), strict=True):
        expected["total"].append(now / before)
        for state, p in column.items():
            expected[state] += [p / before, p / now]
    table = LESSON.split("built   divided", 1)[1].splitlines()[1:4]
    for name, *cells in map(str.split, table):
        exact = expected[name][: len(cells)]  # the last column is not divided
        assert list(map(float, cells)) == approx(exact, abs=5e-5)


def test_stars_mark_just_one_of_the_tied_paths():
    even = {"a": 0.5, "b": 0.5}
    model = HMM(even, {"a": even, "b": even}, dict.fromkeys("ab", {"x": 1}))
    assert set(every_path(model, "xxx").values()) == {1 / 8}
    _, row_a, row_b = format_trellis(model, "xxx").splitlines()
    assert (row_a.count("*"), row_b.count("*")) == (3, 0)


@pytest.mark.parametrize(("symbol", "winner"), [("y", "a"), ("z", "b")])
def test_either_of_two_equal_cells_may_go_on_to_win(symbol, winner):
    dice = {"x": 0.5, "y": 0.4, "z": 0.1}, {"x": 0.5, "y": 0.1, "z": 0.4}
    model = with_dice(UNDERDOG, *dice)
    assert trellis(model, ["x", symbol])[0] == {"a": 0.25, "b": 0.25}
    assert viterbi(model, ["x", symbol])[0] == [winner, winner]


def test_known_day_written_as_1_keeps_the_path_and_doubles_its_score():
    town = run_lines("town").town
    for p in (0.5, 1):
        path, log_p = viterbi(town, ["hat", {"cloud": p}, "hat"])
        assert path == ["sun", "cloud", "cloud"]
        assert exp(log_p) == approx(0.6 * 0.8 * 0.4 * p * 0.4 * 0.5)


def test_symbol_that_is_one_of_several_is_the_sum_of_their_chances():
    (text,) = re.findall(r'"a five or a six" is\s+(\{.*\})', LESSON)
    five, six = (every_path(casino(), ["1", face, "6"]) for face in "56")
    for path in five:
        log_p = log_joint(casino(), path, ["1", eval(text), "6"])
        assert exp(log_p) == approx(five[path] + six[path])


def test_begin_states_row_serves_as_the_start():
    book = {"B": {"a": 0.6, "b": 0.4}, "a": {"a": 0.9, "b": 0.1}, "b": {"a": 1}}
    moves = {state: book[state] for state in "ab"}
    model = HMM(book["B"], moves, {"a": {"x": 0.5, "y": 0.5}, "b": {"x": 1}})
    by_hand = 0.6 * 0.5 * 0.9 * 0.5 + 0.4 * 1 * 1 * 0.5  # B, a, a and B, b, a
    assert exp(log_likelihood(model, "xy")) == approx(by_hand)


def test_declared_symbol_takes_its_share_of_add_one_smoothing():
    run = ["sun", "sun", "rain"], ["hat", "coat", "coat"]
    model = estimate(run, pseudocount=1, symbols=["scarf"])
    assert model.emission["sun"] == {"hat": 2 / 5, "coat": 2 / 5, "scarf": 1 / 5}


@pytest.mark.parametrize(("start", "last"), [({"a": 1}, [1, 0]), (HALVES, [0.5, 0.5])])
def test_far_forecast_of_states_that_take_turns_depends_on_the_start(start, last):
    turns = HMM(start, {"a": {"b": 1}, "b": {"a": 1}})
    assert [column["a"] for column in posterior(turns, [None] * 100)[-2:]] == last


def test_far_forecast_does_not_settle_if_groups_of_states_take_turns():
    to_b, to_a = {"b1": 0.3, "b2": 0.7}, {"a1": 0.6, "a2": 0.4}
    turns = HMM({"a1": 1}, {"a1": to_b, "a2": to_b, "b1": to_a, "b2": to_a})
    *_, even, odd = posterior(turns, [None] * 100)
    assert (even["a1"], odd["a1"]) == approx((0.6, 0))


@pytest.mark.parametrize("k", [1, 2, 5])
def test_stay_lasts_exactly_k_steps_as_the_lessons_formula_says(k):
    (formula,) = re.findall(r"exactly k steps with chance (.*?):", LESSON)
    model = dataclasses.replace(casino(), start={"L": 1})
    joint = every_path(model, [None] * (k + 1))
    assert eval(formula, {"p": 0.1, "k": k}) == approx(joint[(*"L" * k, "F")])


def test_fully_trained_weather_all_but_rules_out_a_first_day_coat(lesson):
    *_, (trained, _) = baum_welch(lesson.weather, ["hat", "coat", "coat"])
    assert sum(every_path(trained, ["coat"]).values()) < 1e-9


def with_silent_states_folded(book, silent, combine):
    """Drop the silent states, as section 10 says, and combine the ways through them."""

    def ways(row, state, passed):
        yield row.get(state, 0)
        for via in set(silent) - passed:  # a loop cannot make a way likelier
            for onward in ways(book.transition[via], state, passed | {via}):
                yield row.get(via, 0) * onward

    def folded(row):
        return {state: combine(ways(row, state, set())) for state in kept}

    kept = [state for state in book.transition if state not in silent]
    moves = {state: folded(book.transition[state]) for state in kept}
    dice = {state: book.emission[state] for state in kept}
    return HMM(folded(book.start), moves, dice, as_typed=True)


def test_ways_through_a_silent_state_add_up_for_the_likelihood_alone():
    moves = {"M": {"end": 1, "D": 0.1}, "D": {"end": 1}, "end": {}}
    book = HMM({"M": 1}, moves, {"M": {"A": 0.6}, "D": {}, "end": {}}, as_typed=True)
    summed, likeliest = (with_silent_states_folded(book, "D", f) for f in (sum, max))
    assert exp(log_likelihood(summed, ["A", CLOSE])) == approx(0.66)
    assert viterbi(likeliest, ["A", CLOSE]) == (["M", "end"], approx(log(0.6)))


def test_likeliest_way_through_silent_states_gives_the_books_best_path():
    rng = random.Random(1)
    states = ["a", "b", "d", "e"]
    detours = [way for n in range(4) for way in product("de", repeat=n)]  # with loops

    def winning_detour(book, row, goal):
        def chance(detour):
            way = (*detour, goal)
            onward = (book.transition[r].get(s, 0) for r, s in pairwise(way))
            return row.get(way[0], 0) * prod(onward)

        return max(detours, key=chance)

    through_silent = 0
    for _ in range(40):
        dice = {s: {"x": 0, "y": 0} | random_die(["x", "y"], rng) for s in states}
        moves = {state: random_die(states, rng) for state in states}
        book = HMM(random_die(states, rng), moves, dice)
        seen = rng.choices("xy", k=2)

        joint = {}
        for before, first, between, second in product(detours, "ab", repeat=2):
            path = (*before, first, *between, second)
            p = (
                book.start.get(path[0], 0)
                * dice[first][seen[0]]
                * dice[second][seen[1]]
            )
            joint[path] = p * prod(moves[r].get(s, 0) for r, s in pairwise(path))
        if best := max(joint.values()):
            winners = [path for path in joint if joint[path] == best]
            path, log_p = viterbi(with_silent_states_folded(book, "de", max), seen)
            assert log_p == approx(log(best))
            assert path in [[s for s in each if s in "ab"] for each in winners]
            first, second = path
            before = winning_detour(book, book.start, first)
            between = winning_detour(book, moves[first], second)
            assert joint[(*before, first, *between, second)] == approx(best)
            through_silent += min(map(len, winners)) > 2
    assert through_silent > 10


def every_path_that_moves_first(model, seen):
    """Return {(the state before the first move, *path): its chance}."""
    return {
        (before, *path): chance * p
        for before, chance in model.start.items()
        for path, p in every_path(model, seen, model.transition[before]).items()
    }


def moved_once(model):
    return run_lines("shares moved", town=model).moved


@pytest.mark.parametrize("row_total", [1, Fraction(99, 100)])
def test_shares_match_a_book_that_sums_over_the_state_before_the_move(row_total):
    for model, seen, _ in CASES[:100]:
        moves = {
            previous: {state: row_total * p for state, p in row.items()}
            for previous, row in model.transition.items()
        }
        model = HMM(model.start, moves, model.emission, as_typed=row_total != 1)
        book = Counter()
        for (_, *path), p in every_path_that_moves_first(model, seen).items():
            book[tuple(path)] += p

        moved = moved_once(model)
        assert sum(trellis(moved, seen, sum)[-1].values()) == book.total()  # exactly
        assert exp(log_likelihood(moved, seen)) == approx(book.total())
        if book.total():
            path, log_p = viterbi(moved, seen)
            assert book[tuple(path)] == max(book.values()) == approx(exp(log_p))


def test_the_two_kinds_of_book_that_move_first_can_differ_in_their_path():
    model = HMM(
        {0: 0.5, 1: 0.4, 2: 0.1},
        square([[0.7, 0.3, 0], [0.2, 0.5, 0.3], [0.6, 0, 0.4]]),
        square([[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0, 0.1, 0.9]]),
    )
    path, log_p = viterbi(moved_once(model), [0, 2, 2, 0])
    assert (path, exp(log_p)) == ([1, 2, 2, 0], approx(0.00285768))
    assert viterbi(model, [None, 0, 2, 2, 0])[0][1:] == [0, 1, 2, 0]


def test_umbrellas_last_cell_is_ours_over_the_first_columns_total():
    model = moved_once(UMBRELLA)
    path, log_p = viterbi(model, "UUNUU")
    assert path == ["rain", "rain", "dry", "rain", "rain"]
    assert sum(trellis(model, "UUNUU")[0].values()) == approx(0.55)
    assert exp(log_p) / 0.55 == approx(0.0210, abs=5e-5)  # Russell and Norvig's


def test_none_first_matches_a_book_that_picks_the_state_before_the_move():
    for model, seen, _ in CASES[:100]:
        book = every_path_that_moves_first(model, seen)
        total = sum(book.values())
        assert exp(log_likelihood(model, [None, *seen])) == approx(total)
        if total:
            assert book[tuple(viterbi(model, [None, *seen])[0])] == max(book.values())


def test_nearly_uniform_guess_climbs_off_its_plateau_on_english(lesson):
    letters = [c for c in lesson.text.lower() if c.isalpha()][:200]
    one_state = sum(n * log(n / 200) for n in Counter(letters).values())
    steps = list(baum_welch(nearly_uniform(sorted(set(letters)), 0), letters))
    assert steps[3][1] == approx(one_state, abs=1e-3)
    assert steps[-1][1] == approx(-524.13, abs=0.2)  # hmmlearn, after 2,000 updates


# Recipes: copying them, and how they read a sequence ----------------------------------

OPENING, *RECIPES = re.split(r"\n(?=.+\n---+\n)", LESSON.split("PART 3: RECIPES")[1])
HELPERS = ["plain", "ln", "emits", "log_sum"]


def pasted_with_the_opening(statements):
    """Return a new file's text: part 3's opening, its helpers, and these statements."""
    helpers = sources(LESSON, *(f"def {name}(" for name in HELPERS))
    return "".join([*sources(OPENING, ""), *helpers, *statements])


def globals_read_by(text):
    """Return the global names that the functions in this text read, on any branch."""
    names = set()
    codes = [compile(text, "mine.py", "exec")]
    while codes:
        code = codes.pop()
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        steps = dis.get_instructions(code)
        names |= {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    return names


def test_opening_names_the_helpers_from_part_1():
    assert re.findall(r"`(\w+)`", OPENING.split(">>>")[0]) == HELPERS


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda text: text.splitlines()[0])
def test_pasted_recipes_functions_need_only_the_opening(recipe):
    text = pasted_with_the_opening(sources(recipe, "def "))
    defined = {}
    exec(text, defined)
    needed = globals_read_by(text) - set(vars(builtins))
    assert needed
    assert needed <= set(defined)


def test_recipe_for_readings_runs_in_a_new_file(tmp_path):
    (recipe,) = [text for text in RECIPES if text.startswith("Continuous readings")]
    file = tmp_path / "mine.py"
    file.write_text(pasted_with_the_opening(sources(recipe, "")), encoding="utf-8")
    with raises(ValueError, "at positions [1, 4]"):  # its last example, a refusal
        runpy.run_path(file)


DAYS = ["hat", "coat", "coat"]
SEQUENCE_READERS = {
    "answer_key": (DAYS, lambda ns, seen: ns.answer_key(ns.weather, seen)),
    "exact_update": (DAYS, lambda ns, seen: ns.exact_update(ns.weather, seen)),
    "learn": (DAYS, lambda ns, seen: ns.learn("ab", DAYS, seen, guesses=2)),
    "score": (["home", 404, "pay"], lambda ns, seen: ns.score(ns.shop, seen)),
    "evidence": ([1100, 840], lambda ns, seen: ns.evidence(ns.river, ns.bells, seen)),
    "follow": (DAYS, lambda ns, seen: list(ns.follow(ns.weather, seen))),
    "table's rows": ("ab", lambda ns, rows: ns.table(rows, "x", [[1], [2]])),
    "table's columns": ("xy", lambda ns, names: ns.table("ab", names, [[1, 2]] * 2)),
    "table's numbers": ([0, 1], lambda ns, row: ns.table("a", "xy", [row])),
}


@pytest.mark.parametrize("recipe", SEQUENCE_READERS)
@pytest.mark.parametrize("kind", [set, frozenset, ForeignSet, Counter, *TABLES])
def test_recipes_refuse_sets_and_tables(lesson, recipe, kind):
    items, read = SEQUENCE_READERS[recipe]
    has_labels = kind in (Counter, PolarsFrame, ArrowTable)
    labelled = recipe == "table's numbers" and has_labels
    message = "has labels" if labelled else f"not this {kind.__name__}; pass "
    with raises(TypeError, message):
        read(lesson, kind(items))


@pytest.mark.parametrize(
    "recipe", [name for name in SEQUENCE_READERS if not name.startswith("table")]
)
def test_recipes_name_the_row_as_well_as_the_column(lesson, recipe):
    items, read = SEQUENCE_READERS[recipe]
    with raises(TypeError, COLUMN_OR_ROW):
        read(lesson, Matrix([items]))


@pytest.mark.parametrize("recipe", SEQUENCE_READERS)
def test_recipes_refuse_a_dicts_items(lesson, recipe):
    items, read = SEQUENCE_READERS[recipe]
    with raises(TypeError, "not this dict_items; pass a list"):
        read(lesson, dict(enumerate(items)).items())


@pytest.mark.parametrize("recipe", SEQUENCE_READERS)
@pytest.mark.parametrize("missing", [nan, Decimal("NaN"), PandasNA(), Masked()])
def test_recipes_refuse_nan_and_say_where_none_can_replace_it(lesson, recipe, missing):
    items, read = SEQUENCE_READERS[recipe]
    advice = "None marks a gap in observations, but a name or a probability cannot be"
    with raises(ValueError, f"found {missing} at position 1. {advice} missing"):
        read(lesson, [items[0], missing])


# Columns: the module and the recipes read them alike ----------------------------------


def dict_values(items):
    return dict(enumerate(items)).values()


COLUMNS = [tuple, iter, OneShot, dict_values, Tensor, ArrowArray, ArrowColumn]
WITH_LABELS = [Series, LabelledSeries, DaskSeries, Recording]
COLUMNS += WITH_LABELS
ROLLS = ["6", "1", "6", "2"]
FACES = ["3", "6", "1"]
PATH = ["L", "F", "L", "F"]


def on_one_column(items, read):
    return items, lambda ns, column, items: read(ns, column(items))


def on_the_casino(function):
    return on_one_column(ROLLS, lambda ns, seen: function(casino(), seen))


def estimate_then_score(ns, column, seen):
    model = estimate((column(PATH), column(seen)), pseudocount=0.1, symbols=["?"])
    return model, ns.score(model, column(seen))


def estimate_then_follow_and_key(ns, column, seen):
    model = estimate((column(PATH), column(seen)), pseudocount=0.1)
    return list(ns.follow(model, column(seen))), ns.answer_key(model, column(seen))


def learn_then_viterbi(ns, column, seen):
    arguments = map(column, ["ab", "126", seen, "2211"])
    model = ns.learn(*arguments, guesses=3, tolerance=1e-3)
    return model, viterbi(model, column(seen))


def path_fault_of(ns, path):
    fault = ns.path_fault(casino(), ROLLS, path)
    return fault.split(": ")[-1]  # what comes before that may show the column itself


def seeded_guess(states, symbols):
    return random_model(states, symbols, random.Random(1))


# Each call is (items, read), where read(lesson, column, items) makes its own columns.
TAKE_A_GAP = {
    **{function.__name__: on_the_casino(function) for function in READERS},
    **{name: on_one_column(*reader) for name, reader in SEQUENCE_READERS.items()},
    "format_table": on_one_column(ROLLS, lambda ns, c: format_table([{0: 1}] * 4, c)),
    "path_fault": on_one_column(PATH, path_fault_of),
    "estimate, then score": (ROLLS, estimate_then_score),
    "estimate, then follow and answer_key": (ROLLS, estimate_then_follow_and_key),
    "learn, then viterbi": (ROLLS, learn_then_viterbi),
}
REFUSE_A_GAP = {
    name: on_one_column(items, read)
    for name, items, read in [
        ("log_joint's path", PATH, lambda ns, c: log_joint(casino(), c, ROLLS)),
        ("estimate's path", PATH, lambda ns, c: estimate((c, ROLLS))),
        ("estimate's states", PATH, lambda ns, c: estimate(("F", "6"), states=c)),
        ("estimate's symbols", FACES, lambda ns, c: estimate(("F", "6"), symbols=c)),
        ("random_model's states", PATH, lambda ns, c: seeded_guess(c, FACES)),
        ("random_model's symbols", FACES, lambda ns, c: seeded_guess(PATH, c)),
        ("learn's states", PATH, lambda ns, c: ns.learn(c, FACES, FACES, guesses=2)),
        ("learn's symbols", FACES, lambda ns, c: ns.learn("a", c, FACES, guesses=2)),
    ]
}
COLUMN_READERS = TAKE_A_GAP | REFUSE_A_GAP


@pytest.mark.parametrize("gap", [False, True], ids=["whole", "gap"])
@pytest.mark.parametrize("name", COLUMN_READERS)
def test_every_kind_of_column_gives_what_a_list_gives(lesson, name, gap):
    items, read = COLUMN_READERS[name]
    if gap:
        items = [items[0], None, *items[2:]]

    def outcome(column):
        if gap and name in REFUSE_A_GAP:
            with pytest.raises((TypeError, ValueError), match="None") as caught:
                read(lesson, column, items)
            return repr(caught.value)
        return read(lesson, column, items)

    expected = outcome(list)
    for column in COLUMNS:
        if name == "table's numbers" and column in WITH_LABELS:
            with raises(TypeError, "row 'a' has labels"):
                outcome(column)
        else:
            assert outcome(column) == expected, column


def test_model_counted_from_arrow_columns_knows_their_pages(lesson):
    states, pages = ArrowColumn("AABB"), ArrowColumn("xxyy")
    model = estimate((states, pages), pseudocount=0.1, symbols=["?"])
    by_hand = HMM(
        {"A": 1.1, "B": 0.1},
        {"A": {"A": 1.1, "B": 1.1}, "B": {"A": 0.1, "B": 1.1}},
        {"A": {"x": 2.1, "y": 0.1, "?": 0.1}, "B": {"x": 0.1, "y": 2.1, "?": 0.1}},
        normalize=True,
    )
    per_page = log(sum(every_path(by_hand, "xxyy").values())) / 4
    assert lesson.score(model, pages) == approx(per_page)
    assert per_page == approx(-0.4525, abs=5e-5)


def test_null_in_an_arrow_column_is_counted_as_no_symbol():
    model = estimate((ArrowColumn("AABB"), ArrowColumn(["x", None, "y", None])))
    assert model.emission == {"A": {"x": 1, "y": 0}, "B": {"x": 0, "y": 1}}


def test_arrow_array_of_known_symbols_leaves_the_smoothing_as_it_is():
    model = estimate(("AABB", "xxyy"), pseudocount=1, symbols=ArrowArray("xy"))
    assert model.emission["A"] == {"x": 3 / 4, "y": 1 / 4}


# Recipe: check your own code ----------------------------------------------------------


def student(
    model, seen, ln=ln, floor=-inf, tidy=lambda score: score, get=dict.get, combine=max
):
    """Return (path, score) by a Viterbi that is right until an option plants a bug."""
    move, emit = model.transition, model.emission
    score = {s: ln(get(model.start, s, 0)) + ln(get(emit[s], seen[0], 0)) for s in move}
    back = []
    for symbol in seen[1:]:
        ways = {s: {r: score[r] + ln(get(move[r], s, 0)) for r in move} for s in move}
        back.append({s: max(ways[s], key=ways[s].get) for s in move})
        best = {s: max(floor, combine(ways[s].values())) for s in move}
        score = tidy({s: best[s] + ln(get(emit[s], symbol, 0)) for s in move})
    path = [max(score, key=score.get)]
    for pointers in reversed(back):
        path.append(pointers[path[-1]])
    return path[::-1], combine(score.values())


def decoder(**bug):
    return lambda model, seen: student(model, seen, **bug)[0]


def changed(model, **tables):
    return dataclasses.replace(model, as_typed=True, **tables)


def transposed(model, seen):
    move = model.transition
    flipped = {s: {r: move[r].get(s, 0) for r in move} for s in move}
    return student(changed(model, transition=flipped), seen)[0]


def no_start(model, seen):
    return student(changed(model, start=dict.fromkeys(model.transition, 1)), seen)[0]


def counts_symbols_for_states(model, seen):
    symbols = {symbol for die in model.emission.values() for symbol in die}
    move = dict(islice(model.transition.items(), len(symbols)))
    return student(SimpleNamespace(**vars(model) | {"transition": move}), seen)[0]


def empties_its_input(model, seen):
    path, _ = student(model, seen)
    seen.clear()
    return path


def changes_the_model(model, seen):
    return decoder(get=dict.setdefault)(model, seen)


def below_the_leader(score, gap=745):
    """Lose the states that trail by `gap`, as a rescaled column does at 745."""
    top = max(score.values())
    return {s: x if x > top - gap else -inf for s, x in score.items()}


def stand_in(log_of_0):
    return lambda p: log(p) if p else log_of_0


def takes_0_for_a_gap(model, seen):
    return viterbi(model, [observation or None for observation in seen])[0]


WRONG_DECODERS = {
    "adds 1e-10": decoder(ln=lambda p: log(p + 1e-10)),
    "adds 1e-300": decoder(ln=lambda p: log(p + 1e-300)),
    "log(0) as 0": decoder(ln=stand_in(0)),
    "log(0) as log(1e-300)": decoder(ln=lambda p: log(p or 1e-300)),
    "log(0) as -1000": decoder(ln=stand_in(-1000)),
    "log(0) as -9999": decoder(ln=stand_in(-9999)),
    "log(0) raises": decoder(ln=log),
    "adds probabilities": decoder(ln=float),
    "rounds its logs": decoder(ln=lambda p: round(ln(p), 1)),
    "best begins at -9999": decoder(floor=-9999),
    "no logs": decoder(tidy=lambda c: {s: ln(exp(c[s])) for s in c}),
    "rescales": decoder(tidy=below_the_leader),
    "prunes": decoder(tidy=partial(below_the_leader, gap=50)),  # needs a stuck model
    "needs every entry": decoder(get=lambda row, key, _: row[key]),
    "one short": lambda model, seen: student(model, seen)[0][1:],
    "one long": lambda model, seen: student(model, [*seen, seen[-1]])[0],
    "reversed": lambda model, seen: student(model, seen)[0][::-1],
    "returns nothing": lambda model, seen: None,
    "posterior": lambda *case: [max(c, key=c.get) for c in posterior(*case)],
    "transposed": transposed,
    "no start": no_start,
    "takes 0 for a gap": takes_0_for_a_gap,
    "counts symbols for states": counts_symbols_for_states,
    "empties its input": empties_its_input,
    "changes the model": changes_the_model,
}


@pytest.mark.parametrize("bug", WRONG_DECODERS)
def test_checker_returns_a_case_for_a_wrong_decoder(lesson, bug, capsys):
    options = {"power": 1000} if bug == "rescales" else {}
    model, seen = lesson.failing_case(WRONG_DECODERS[bug], **options)
    assert len(viterbi(model, seen)[0]) == len(seen) > 0  # possible, and still whole
    assert 0 < len(capsys.readouterr().out) < 300


@pytest.mark.parametrize(
    ("bug", "why"),
    [
        ("reversed", r"from position 0, where the paths first differ"),
        ("reversed", r".*\nexpected \[.*\], got \[.*\], with a log lower by \w"),
        ("one short", r"expected \['\w+'\], got \[\]: 0 states but 1 observations"),
        ("returns nothing", r"expected \['\w+'\], got None"),
        ("needs every entry", r"raised KeyError\("),
        ("empties its input", "changed its input"),
    ],
)
def test_checker_says_why(lesson, bug, why, capsys):
    lesson.failing_case(WRONG_DECODERS[bug])
    assert re.match(why, capsys.readouterr().out)


@pytest.mark.parametrize(("listed", "left_out"), [(-9999, -inf), (-inf, -9999)])
def test_checker_catches_a_stand_in_for_either_kind_of_zero(
    lesson, listed, left_out, capsys
):
    def log_of(row, key, _):
        return stand_in(listed)(row[key]) if key in row else left_out

    assert lesson.failing_case(decoder(get=log_of, ln=float))
    assert re.search(r"got \[.*'shut', .* lower by inf", capsys.readouterr().out)


@pytest.mark.parametrize(("log_of_0", "power"), [(-99999, 50), (-99999, 4), (-9999, 4)])
def test_checker_passes_a_stand_in_that_is_too_low_for_its_power(
    lesson, log_of_0, power
):
    assert lesson.failing_case(decoder(ln=stand_in(log_of_0)), power=power) is None


def test_checker_names_the_first_position_where_long_paths_differ(lesson):
    # One L among 2,000 F costs (0.05 * 0.1 * 0.1) / (0.95 * 0.95 / 6).
    path = ["F"] * 1500 + ["L"] + ["F"] * 499
    why = lesson.path_fault(casino(), "1" * 2000, iter(path))
    assert why.startswith("from position 1500, where the paths first differ")
    assert re.search(r"expected \['F', .*got \['L', 'F', ", why)
    assert why.endswith(f"lower by {log(0.95 * 0.95 / 6 / 0.0005):g}")


@pytest.mark.parametrize(("error", "passes"), [(1e-8, False), (1e-11, True)])
def test_checker_forgives_rounding_and_no_more(lesson, error, passes):
    """The best path's log and the log-likelihood are both near -1."""
    model, seen = casino(), [{"F": 0.7, "L": 0.7 * (1 - error)}]
    assert (lesson.path_fault(model, seen, ["L"]) is None) == passes
    why = lesson.total_fault(model, [{"F": 0.7}], log(0.35) + error)
    assert (why is None) == passes


@pytest.mark.parametrize("name", ["viterbi", "log_joint", "isclose", "deepcopy"])
def test_checker_that_lacks_an_import_does_not_blame_the_student(
    lesson, name, monkeypatch
):
    monkeypatch.delitem(lesson.failing_case.__globals__, name)
    with raises(NameError, name):
        lesson.failing_case(decoder())


def test_checker_passes_a_right_decoder_that_breaks_ties_another_way(lesson):
    def backwards(model, seen):
        move = dict(reversed(model.transition.items()))
        return student(changed(model, transition=move), seen)[0]

    assert lesson.failing_case(backwards, power=1000) is None


def test_checker_passes_a_right_decoder_that_counts_the_symbols(lesson):
    def with_arrays(model, seen):
        dice = model.emission
        size = len({symbol for die in dice.values() for symbol in die})
        arrays = {s: [dice[s].get(symbol, 0) for symbol in range(size)] for s in dice}
        evidence = [{s: arrays[s][symbol] for s in dice} for symbol in seen]
        return lesson.my_viterbi(model, evidence)

    assert lesson.failing_case(with_arrays) is None


def test_checkers_longest_sequences_are_too_deep_for_recursion(lesson, capsys):
    def depth(steps):
        return steps and 1 + depth(steps - 1)

    def recursive(model, seen):
        return student(model, seen)[0][: depth(len(seen))]

    assert len(lesson.failing_case(recursive)[1]) == 2000
    assert capsys.readouterr().out.startswith("raised RecursionError")


def test_checker_does_not_take_a_path_and_its_score_for_a_path(lesson, capsys):
    assert lesson.failing_case(viterbi)
    assert re.match(r"expected \['\w+'\], got \(\[", capsys.readouterr().out)


def test_checkers_models_lose_no_entry_at_the_highest_power(lesson):
    for seed in range(406):
        mild = cells_of(lesson.lopsided(seed, 0))
        extreme = cells_of(lesson.lopsided(seed, 1000))
        assert min(extreme[cell] for cell in mild if mild[cell]) >= sys.float_info.min


def test_checker_tries_gaps_only_when_asked(lesson):
    assert lesson.failing_case(lesson.my_viterbi, gaps=True) is None

    def takes_gaps_for_symbols(model, seen):
        return student(model, seen)[0]

    assert lesson.failing_case(takes_gaps_for_symbols) is None
    assert None in lesson.failing_case(takes_gaps_for_symbols, gaps=True)[1]
    assert 0 in lesson.failing_case(takes_0_for_a_gap, gaps=True)[1]


def scaled_forward(model, seen):
    """The textbook's forward pass: plain numbers, each column divided by its total."""
    move, ahead, log_p = model.transition, model.start, 0
    for symbol in seen:
        now = {s: ahead.get(s, 0) * model.emission[s].get(symbol, 0) for s in move}
        total = sum(now.values())
        log_p += log(total)
        ahead = {s: sum(now[r] / total * move[r].get(s, 0) for r in move) for s in move}
    return log_p


def test_checker_passes_scaling_unless_asked_for_extremes(lesson):
    assert lesson.failing_case(WRONG_DECODERS["rescales"]) is None
    assert lesson.failing_case(scaled_forward, lesson.total_fault) is None
    assert lesson.failing_case(scaled_forward, lesson.total_fault, power=1000)


def scaled_backward(model, seen):
    """The likelihood from a backward pass, each column divided by its total."""
    move, after, log_p = model.transition, dict.fromkeys(model.transition, 1), 0
    for symbol in reversed(seen):
        total = sum(after.values())
        log_p += log(total)
        now = {s: model.emission[s].get(symbol, 0) * after[s] / total for s in move}
        after = {r: sum(p * now[s] for s, p in move[r].items()) for r in move}
    return log_p + ln(sum(p * now[s] for s, p in model.start.items()))


def test_checker_fails_a_scaled_backward_pass_where_it_truly_underflows(lesson):
    assert lesson.failing_case(scaled_backward, lesson.total_fault, power=4) is None
    model, seen = lesson.failing_case(scaled_backward, lesson.total_fault)
    first = backward(model, seen)[0]
    assert first.pop("shut") > max(first.values()) + 745
    assert scaled_backward(model, seen) == -inf < lesson.my_forward(model, seen)


@pytest.mark.parametrize("kind", [Decimal, Fraction, Float32])
def test_checker_judges_a_likelihood_of_any_number_type_by_its_value(lesson, kind):
    log_p = log(139 / 3600)
    assert lesson.total_fault(casino(), "16", kind(log_p)) is None
    assert lesson.total_fault(casino(), "16", kind(log_p + 1e-6))


@pytest.mark.parametrize(
    ("bug", "power"),
    [
        ({"combine": max}, 50),
        ({"ln": lambda p: log(p + 1e-10)}, 50),
        ({"ln": lambda p: log(p + 1e-300)}, 50),
        ({"tidy": below_the_leader}, 1000),
    ],
)
def test_checker_returns_a_case_for_a_wrong_likelihood(lesson, bug, power):
    def likelihood(model, seen):
        return student(model, seen, **{"combine": lesson.log_sum} | bug)[1]

    model, seen = lesson.failing_case(likelihood, lesson.total_fault, power)
    assert likelihood(model, seen) != approx(lesson.my_forward(model, seen), rel=1e-10)


@pytest.mark.parametrize("answer", [None, nan, 1.0])
def test_checker_shows_a_wrong_likelihood(lesson, answer, capsys):
    model, seen = lesson.failing_case(lambda *_: answer, lesson.total_fault)
    why = f"expected {log_likelihood(model, seen)}, got {answer}\n"
    assert capsys.readouterr().out == why


# Recipe: an exact answer key ----------------------------------------------------------


def assert_key_is_exact(lesson, model, seen):
    joint = every_path(model, seen)
    total = sum(joint.values())
    shares = Counter()
    for path, p in joint.items():
        for t, state in enumerate(path):
            shares[t, state] += p / total
        for t, (previous, state) in enumerate(pairwise(path)):
            shares[t, previous, state] += p / total

    beta, gamma, xi = lesson.answer_key(model, seen)
    states = model.transition
    for t, state in product(range(len(seen)), states):
        onward = every_path(model, seen[t + 1 :], states[state])
        assert beta[t][state] == sum(onward.values())
        assert gamma[t][state] == shares[t, state]
    for t, previous, state in product(range(len(seen) - 1), states, states):
        assert xi[t][previous][state] == shares[t, previous, state]

    updated = cells_of(lesson.exact_update(model, seen))
    expected = update_by_enumeration(model, [seen])
    assert {cell: updated[cell] for cell in expected} == expected


def test_answer_key_is_exact(lesson):
    for model, seen, _ in POSSIBLE[:300]:
        assert_key_is_exact(lesson, model, seen)


def test_answer_key_is_exact_on_a_model_counted_with_a_fraction(lesson):
    model = estimate(("aab", "xyy"), pseudocount=Fraction(1), states="c")
    assert {type(p) for p in cells_of(model).values()} == {Fraction}
    assert model.transition["a"] == {
        "a": Fraction(2, 5),
        "b": Fraction(2, 5),
        "c": Fraction(1, 5),
    }
    assert_key_is_exact(lesson, model, "xyx")


def test_answer_key_takes_tiny_evidence_on_a_model_without_dice(lesson):
    model = HMM(urns().start, urns().transition)
    tiny = {"1": Fraction(1, 10**200), "3": Fraction(7, 10**201)}
    assert_key_is_exact(lesson, model, [tiny, None, tiny, tiny])


def test_answer_key_refuses_what_has_no_answer(lesson):
    for model, seen, _ in IMPOSSIBLE:
        with raises(ValueError, "no path"):
            lesson.exact_update(model, seen)
    with raises(ValueError, "no observations"):
        lesson.answer_key(urns(), "")
    with raises(ValueError, "use Fractions"):  # alpha stays in range, but not beta
        lesson.answer_key(casino(), [{"F": 1e200}, {"F": 1e-200}, {"F": 1e-200}])


# Recipe: from data alone --------------------------------------------------------------


def test_learn_returns_the_best_guess_trained_to_a_fixed_point(lesson):
    rng = random.Random(1)
    names = [0, ""], [0, "", "z"]
    kinds = [0, "", "z", 0, None, {0: 2, "": 0.5}, {"": 1e-50}]
    for _ in range(6):
        data = [rng.choices(kinds, k=rng.randint(2, 5)) for _ in range(3)]
        best = lesson.learn(*names, *data, guesses=3, tolerance=1e-4)
        assert cells_of(best) == approx(update_by_enumeration(best, data), abs=1e-3)

        guesses = [random_model(*names, random.Random(seed)) for seed in range(3)]
        ends = [list(baum_welch(guess, *data, tolerance=1e-4))[-1] for guess in guesses]
        log_p = sum(log(sum(every_path(best, seen).values())) for seen in data)
        assert log_p == approx(max(each for _, each in ends))


@pytest.mark.parametrize("kind", [str, iter, OneShot, Tensor, list, set])
def test_learn_holds_a_fixed_table_in_every_guess(lesson, kind):
    fixed = "transition" if kind is str else kind(["transition"])
    model = lesson.learn("GB", [0, 1], BURST, guesses=3, stay=0.75, fixed=fixed)
    assert model.transition == {
        "G": {"G": 0.75, "B": 0.25},
        "B": {"G": 0.25, "B": 0.75},
    }
    # One state gives the 0s and the other the 1s: seven stays and two switches.
    assert sum(every_path(model, BURST).values()) == approx(0.75**7 * 0.25**2, rel=1e-4)


@pytest.mark.parametrize("kind", [set, Counter])
def test_learn_takes_a_set_or_a_dict_as_names_but_not_as_a_sequence(lesson, kind):
    learn = partial(lesson.learn, guesses=2, tolerance=1e-3)
    assert learn(kind("ab"), kind("xy"), "xxxyy") == learn("ab", "xy", "xxxyy")
    with raises(TypeError, "sequence 1 must be"):
        learn("ab", "xy", "xy", kind("xy"))


def test_learn_does_not_tell_a_missing_name_to_become_none(lesson):
    with pytest.raises(ValueError, match="symbols: found nan .* a name .* cannot be"):
        lesson.learn("ab", ["x", nan], ["x", None])


def test_learn_tells_a_count_to_become_a_range(lesson):
    with pytest.raises(TypeError, match=r"^states takes names.* range\(3\)$"):
        lesson.learn(3, 2, [0, 1, 1])
    with pytest.raises(TypeError, match=r"^symbols takes names.* range\(2\)$"):
        lesson.learn(range(3), 2, [0, 1, 1])


def test_learn_takes_one_flat_sequence_as_one(lesson):
    pages = ["home", "cart", "pay"]
    model = lesson.learn("ABC", pages, pages, guesses=2)
    assert exp(log_likelihood(model, pages)) == approx(1, abs=1e-4)
    rolls = list("1" * 20 + "6" * 20)
    model = lesson.learn("FL", "16", rolls, guesses=2, stay=0.5)
    stays = sorted(row[state] for state, row in model.transition.items())
    assert stays == approx([19 / 20, 1], abs=1e-4)


def test_learn_lets_the_modules_guards_speak(lesson):
    pages = ["home", "cart", "pay"]
    with raises(ValueError, "unknown symbol 'h'"):
        lesson.learn("AB", pages, *pages)
    with raises(TypeError, "write *sequences"):
        lesson.learn("AB", pages, [pages, pages])


def test_learn_tells_an_array_of_several_sequences_to_pass_each(lesson):
    array = Matrix([[0, 0, 0], [0, 1, 1]])
    with raises(TypeError, "each of several sequences as an argument of its own"):
        lesson.learn("a", [0, 1], array)
    model = lesson.learn("a", [0, 1], *array)
    assert model.emission["a"] == approx({0: 4 / 6, 1: 2 / 6})


def test_learn_climbs_off_a_plateau_where_a_loose_tolerance_stops(lesson):
    truth = with_dice(casino(0.05, 0.05), {"H": 0.9, "T": 0.1}, {"H": 0.1, "T": 0.9})
    _, flips = sample(truth, 100, random.Random(0))
    learn = partial(lesson.learn, "ab", "HT", flips, guesses=1, stay=0.3)
    loose, default = (
        log_likelihood(m, flips) for m in (learn(tolerance=0.01), learn())
    )
    assert loose + 10 < log_likelihood(truth, flips) < default


def test_score_is_the_log_likelihood_per_page_seen(lesson):
    rng = random.Random(1)
    meanings = {page: page for page in [*lesson.pages, None]}
    meanings |= dict.fromkeys(["admin", 404, 0, "", ("GET", "home")], "?")
    for _ in range(40):
        visit = ["home", *rng.choices(list(meanings), k=rng.randint(0, 4))]
        p = sum(every_path(lesson.shop, [meanings[page] for page in visit]).values())
        seen = sum(page is not None for page in visit)
        assert lesson.score(lesson.shop, iter(visit)) == approx(log(p) / seen)
    assert lesson.score(lesson.shop, [dict.fromkeys("ABC", 0.5)]) == approx(log(0.5))


def test_score_matches_enumeration(lesson):
    for model, seen, joint in CASES:
        if count := sum(page is not None for page in seen):
            assert lesson.score(model, seen) == approx(ln(sum(joint.values())) / count)


def test_score_knows_the_pages_of_every_die_in_a_users_own_model(lesson):
    model = with_dice(casino(), {200: 0.9, "?": 0.1}, {("GET", "/"): 0.8, "?": 0.2})
    p = sum(every_path(model, [200, "?", ("GET", "/"), "?"]).values())
    assert lesson.score(model, [200, 404, ("GET", "/"), "home"]) == approx(log(p) / 4)


def test_score_tells_the_pages_that_a_user_trained_on_from_new_ones(lesson):
    visits = [["get", "put"]] * 9
    model = lesson.learn("A", ["get", "put", "?"], *visits, guesses=1, pseudocount=1)
    # With one state, the die is the smoothed counts: 10, 10 and 1.
    assert lesson.score(model, ["get", "put"]) == approx(log(10 / 21))
    assert lesson.score(model, ["rm", "rm"]) == approx(log(1 / 21))


def test_long_normal_visit_scores_above_a_short_strange_one(lesson):
    normal = [lesson.pages * 100, ["home"] * 50 + ["cart", "pay"]]
    strange = [["admin"], ["home", "admin"], ["admin", *[None] * 50]]
    score = partial(lesson.score, lesson.shop)
    assert min(map(score, normal)) > max(map(score, strange))


@pytest.mark.parametrize("visit", [[], [None]])
def test_visit_with_no_page_has_no_score(lesson, visit):
    with raises(ValueError, "no page was seen"):
        lesson.score(lesson.shop, visit)


# Recipe: continuous readings ----------------------------------------------------------


def log_height(bells, state, reading):
    """Return the log of a bell's height by its formula, which cannot underflow."""
    if reading is None:
        return 0
    if isinstance(reading, dict):
        return ln(reading.get(state, 0))
    if state not in bells:
        return -inf
    if isinstance(reading, tuple):  # independent sensors, of which some may have failed
        return sum(log_height(bells, state, x) for x in reading if not isnan(x))
    bell = bells[state]
    deviations = (reading - bell.mean) / bell.stdev
    return -(deviations**2) / 2 - log(bell.stdev * sqrt(tau))


def every_path_of_readings(model, bells, readings):
    """Return ({path: its posterior}, log-likelihood), from the bells in logs."""
    scores = {
        path: log(p) + sum(map(partial(log_height, bells), path, readings))
        for path, p in every_path(model, [None] * len(readings)).items()
        if p
    }
    top = max(scores.values())
    log_p = top + log(sum(exp(score - top) for score in scores.values()))
    return {path: exp(score - log_p) for path, score in scores.items()}, log_p


def shares_at(position, shares, model):
    return {
        state: sum(p for path, p in shares.items() if path[position] == state)
        for state in model.transition
    }


def assert_answers_are_the_bells_own(lesson, model, bells, readings, seen):
    shares, log_p = every_path_of_readings(model, bells, readings)
    assert shares[tuple(viterbi(model, seen)[0])] == approx(max(shares.values()))
    assert log_likelihood(model, seen) == approx(log_p, abs=1e-7)
    columns = [shares_at(position, shares, model) for position in range(len(readings))]
    assert posterior(model, seen) == [approx(column, abs=1e-7) for column in columns]
    beliefs = lesson.follow(model, seen)
    for so_far, (now, _) in zip(prefixes(readings), beliefs, strict=True):
        shares, _ = every_path_of_readings(model, bells, so_far)
        assert now == approx(shares_at(-1, shares, model), abs=1e-7)


def random_bells(states, rng):
    return {s: NormalDist(rng.uniform(0, 80), rng.choice([0.5, 1, 3])) for s in states}


def test_evidence_gives_the_bells_own_answers_or_refuses(lesson):
    rng = random.Random(1)
    outcomes = Counter()
    for model, _, _ in CASES[:300]:
        bells = random_bells(model.transition, rng)
        known = {state: rng.randint(1, 9) for state in model.transition}
        kinds = [None, known, 0, *(rng.uniform(-20, 100) for _ in range(5))]
        readings = rng.choices(kinds, k=4)
        try:
            seen = lesson.evidence(model, bells, iter(readings))
        except ValueError as error:
            assert "too far out" in str(error)
            outcomes["refused"] += 1
        else:
            assert_answers_are_the_bells_own(lesson, model, bells, readings, seen)
            zeros = any(0 in heights.values() for heights in filter(None, seen))
            outcomes["zeros" if zeros else "plain"] += 1
    assert min(outcomes[each] for each in ("refused", "zeros", "plain")) > 30


def test_evidence_refuses_nothing_that_the_model_gives(lesson):
    rng = random.Random(1)
    for model, _, _ in CASES[:100]:
        bells = random_bells(model.transition, rng)
        path, _ = sample(model, 30, rng)
        readings = [bells[state].inv_cdf(rng.random()) for state in path]
        assert len(lesson.evidence(model, bells, readings)) == 30


def poisson(rate, count):
    return exp(-rate) * rate**count / factorial(int(count))


@pytest.mark.parametrize(
    "height",
    [poisson, lambda mean, reading: NormalDist(mean, 3).pdf(reading)],
    ids=["rate", "mean"],
)
def test_refitting_by_the_weighted_average_climbs_to_a_top(lesson, height):
    model = casino(0.3, 0.2)
    counts = [1, 0, None, 9, 12, 2]

    def by_enumeration(means):
        seen = [
            None if count is None else {s: height(means[s], count) for s in means}
            for count in counts
        ]
        return log(sum(every_path(model, seen).values()))

    means = {"F": 3, "L": 6}
    for _ in range(50):
        bells = {s: SimpleNamespace(pdf=partial(height, means[s])) for s in means}
        seen = lesson.evidence(model, bells, counts)
        assert log_likelihood(model, seen) == approx(by_enumeration(means))
        steps = zip(counts, posterior(model, seen), strict=True)
        known = [(count, shares) for count, shares in steps if count is not None]
        for state in means:
            weighted = sum(count * shares[state] for count, shares in known)
            means[state] = weighted / sum(shares[state] for _, shares in known)

    for state, nudge in product(means, [-1e-4, 1e-4]):
        nearby = means | {state: means[state] + nudge}
        assert by_enumeration(nearby) < by_enumeration(means)


def test_lasting_extreme_is_not_erased(lesson):
    bells = {"F": NormalDist(36.8, 0.3), "L": NormalDist(38.5, 0.5)}  # well, and fever
    patient = casino(0.05, 0.05)
    seen = lesson.evidence(patient, bells, [36.8] * 3 + [41] * 5 + [36.8] * 3)
    assert "".join(viterbi(patient, seen)[0]) == "FFFLLLLLFFF"

    floods = lesson.evidence(
        lesson.river, lesson.bells, [800] * 5 + [1600] * 10 + [800] * 5
    )
    assert viterbi(lesson.river, floods)[0] == ["low"] * 5 + ["high"] * 10 + ["low"] * 5


FAR_APART = {"a": NormalDist(0, 1), "b": NormalDist(40, 1)}


def test_stray_reading_is_refused_with_the_ways_on(lesson):
    def decode(*readings, bells=FAR_APART):
        return "".join(viterbi(ONE_WAY, lesson.evidence(ONE_WAY, bells, readings))[0])

    with pytest.raises(ValueError, match=r"(?s)positions \[1\] .*None.*wider bells"):
        decode(0, 39, 2, 2)
    assert decode(0, None, 2, 2) == "aaaa"
    wider = {"a": NormalDist(0, 5), "b": NormalDist(40, 5)}
    assert decode(0, 39, 2, 2, bells=wider) == "aaaa"
    assert decode(0, 39, 41, 40) == "abbb"
    for reading in (1e6, inf):
        with raises(ValueError, "positions [1]"):
            decode(0, reading)


def test_evidence_is_the_plain_heights_with_tiny_ones_as_0(lesson):
    # 37 deviations out a height is 2e-298, and 37.5 out it is 2e-306.
    ready_made = {"a": 1e-305, "b": 1e-300}
    seen = lesson.evidence(UNDERDOG, FAR_APART, [3, 2.5, None, ready_made])
    peak = 1 / sqrt(tau)
    first = {"a": peak * exp(-(3**2) / 2), "b": peak * exp(-(37**2) / 2)}
    assert seen[0] == approx(first, rel=1e-9, abs=0)
    assert seen[1:] == [{"a": approx(peak * exp(-3.125)), "b": 0}, None, ready_made]


def test_floor_does_not_leak_into_a_list_that_is_closed_afterwards(lesson):
    bells = {"a": NormalDist(0, 1), "b": NormalDist(100, 1)}
    seen = lesson.evidence(lesson.ending, bells, [0, 0])
    assert log_likelihood(lesson.ending, [*seen, CLOSE]) == -inf  # not the floor's -695
    with raises(ValueError, "positions [1]"):
        lesson.evidence(lesson.ending, bells, [0, 0, CLOSE])


def test_reading_by_reading_a_state_ruled_out_stays_out(lesson):
    # The log odds of "b" fall by 800 and gain 720. From the floor, -690, it would lead.
    stream = (lesson.evidence(UNDERDOG, FAR_APART, [x])[0] for x in [0, 29, 29])
    assert [now["b"] for now, _ in lesson.follow(UNDERDOG, stream)] == [0, 0, 0]


def test_refusal_lists_the_first_dropouts_and_no_good_reading(lesson):
    readings = [1100, 840, None, -9999] * 25
    with raises(ValueError, f"positions {list(range(3, 40, 4))} (25 in all)"):
        lesson.evidence(lesson.river, lesson.bells, readings)


def test_refusal_names_a_zero_that_training_left(lesson):
    guess = HMM(HALVES, {"a": HALVES, "b": HALVES})
    seen = lesson.evidence(guess, FAR_APART, [0, 0, 40, 40])
    *_, (trained, _) = baum_welch(guess, seen)
    with pytest.raises(ValueError, match=r"(?s)\[0\].*zero in start or transition"):
        lesson.evidence(trained, FAR_APART, [40, 40])
    *_, (smoothed, _) = baum_welch(guess, seen, pseudocount=0.1)
    seen = lesson.evidence(smoothed, FAR_APART, [40, 40])
    assert viterbi(smoothed, seen)[0] == ["b", "b"]


def test_tiny_height_is_refused_if_it_has_a_small_share_of_the_total(lesson):
    # At the floor, the log odds of "a" are -690 under 40, then gain 674: about 1e-7.
    with raises(ValueError, "at or before position 1"):
        lesson.evidence(UNDERDOG, FAR_APART, [40, 3.15])
    assert lesson.evidence(UNDERDOG, FAR_APART, [40, 3.4])[0]["a"] == 0  # 6e-12


def test_tiny_height_is_refused_if_it_sways_only_the_best_path(lesson):
    # At 0, "" truly has 1e-348, and the others 1e-267. Their 2**200 paths share that,
    # so each has 1e-327: more than "" should have, but less than the floor.
    either = {"b": 0.5, "c": 0.5}
    start = {"": 0.5, "b": 0.25, "c": 0.25}
    model = HMM(start, {"": {"": 1}, "b": either, "c": either})
    bells = {"": NormalDist(40, 1), "b": NormalDist(35, 1), "c": NormalDist(35, 1)}
    with raises(ValueError, "positions [0]"):
        lesson.evidence(model, bells, [0] + [None] * 200)


def test_tiny_height_is_refused_if_it_sways_only_the_belief_so_far(lesson):
    # The log odds of "b" gain 40 * reading - 800: -600, -160, then 800. So "b" leads
    # at position 2, but would trail if the floor cut its gain there to 690.
    with raises(ValueError, "at or before position 2"):
        lesson.evidence(UNDERDOG, FAR_APART, [5, 16, 40, 40])


@pytest.mark.parametrize("kind", [Float16, Int64, Decimal, Fraction])
def test_number_of_any_kind_reaches_the_bell_as_a_float(lesson, kind):
    river, bells, readings = lesson.river, lesson.bells, [1100, 1100, 840, 1100, 1100]
    seen = lesson.evidence(river, bells, map(kind, readings))
    assert viterbi(river, seen)[0] == ["high"] * 5
    assert_answers_are_the_bells_own(lesson, river, bells, readings, seen)


def test_height_of_any_kind_is_checked_as_a_float(lesson):
    bells = dict.fromkeys("ab", SimpleNamespace(pdf=lambda reading: Float32(0)))
    with raises(ValueError, "positions [0]"):
        lesson.evidence(UNDERDOG, bells, [1])


def test_masked_reading_is_refused_and_none_takes_its_place(lesson):
    river, bells = lesson.river, lesson.bells
    like_scipys = {
        state: SimpleNamespace(pdf=lambda reading, bell=bell: bell.pdf(float(reading)))
        for state, bell in bells.items()
    }
    with raises(ValueError, "found -- at position 2. None marks a gap"):
        lesson.evidence(river, like_scipys, [None, 1100, Masked(), 1100])
    readings = [None, 1100, None, 1100]
    seen = lesson.evidence(river, like_scipys, readings)
    assert viterbi(river, seen)[0] == ["high"] * 4
    assert_answers_are_the_bells_own(lesson, river, bells, readings, seen)


def test_rows_from_two_sensors_go_to_the_bell_as_they_are(lesson):
    def two_sensors(bell):
        return SimpleNamespace(pdf=lambda row: bell.pdf(row[0]) * bell.pdf(row[1]))

    bells = {state: two_sensors(bell) for state, bell in lesson.bells.items()}
    rows = [(1100, 1000), [840, 900]]
    seen = lesson.evidence(lesson.river, bells, rows)
    for row, heights in zip(rows, seen, strict=True):
        for state in bells:
            expected = log_height(lesson.bells, state, tuple(row))
            assert log(heights[state]) == approx(expected)

    advice = "for a gap, pass None in place of the whole reading"
    with raises(ValueError, f"NaN at position 2; {advice}") as caught:
        lesson.evidence(lesson.river, bells, [*rows, (1100, nan)])
    assert str(caught.value).endswith("bells whose pdf skips those and reads the rest")

    with raises(TypeError, "one row per step and one column per number") as caught:
        lesson.evidence(lesson.river, bells, Matrix(rows))
    assert "array.tolist() or frame.to_numpy().tolist()" in str(caught.value)
    assert "flat" not in str(caught.value)  # flattening would mix the sensors


def skipping_failed_sensors(bells):
    """Return bells for rows of independent sensors, as the message on NaN advises."""

    def pdf(bell, row):
        return prod(bell.pdf(number) for number in row if not isnan(number))

    return {state: SimpleNamespace(pdf=partial(pdf, bells[state])) for state in bells}


def test_columns_of_a_frame_without_ndim_are_not_read_as_steps(lesson):
    river, bells = lesson.river, skipping_failed_sensors(lesson.bells)
    frame = PolarsFrame([[1100, 1150, 840, 800, 820], [1120, 1090, 860, 790, 850]])
    with raises(TypeError, "one row per step and one column per number"):
        lesson.evidence(river, bells, frame)
    rows = list(zip(*frame, strict=True))
    seen = lesson.evidence(river, bells, rows)
    assert viterbi(river, seen)[0] == ["high", "high", "low", "low", "low"]
    assert_answers_are_the_bells_own(lesson, river, lesson.bells, rows, seen)


@pytest.mark.parametrize("number", [1150, 1150.75])
def test_masked_sensor_counts_as_failed(lesson, number):
    river, bells = lesson.river, lesson.bells
    rows = [MaskedRow([1100, 1120], hidden=[]), MaskedRow([number, 0], hidden=[1])]
    second = {s: SimpleNamespace(pdf=lambda row: row[1] / 10_000) for s in bells}
    with raises(ValueError, "NaN at position 1"):
        lesson.evidence(river, second, rows)
    seen = lesson.evidence(river, skipping_failed_sensors(bells), rows)
    readings = [(1100, 1120), (number, nan)]
    assert_answers_are_the_bells_own(lesson, river, bells, readings, seen)
    assert rows == [[1100, 1120], [number, 0]]


def test_row_with_a_field_called_filled_is_no_masked_row(lesson):
    river, bells = lesson.river, lesson.bells
    Tank = namedtuple("Tank", ["filled", "drained"])
    rows = [Tank(1100, 1120), Tank(840, 860)]
    seen = lesson.evidence(river, skipping_failed_sensors(bells), rows)
    assert_answers_are_the_bells_own(lesson, river, bells, rows, seen)


def test_bells_that_skip_a_failed_sensor_give_their_own_answers_or_refuse(lesson):
    rng = random.Random(1)
    outcomes = Counter()
    for model, _, _ in CASES[:200]:
        bells = random_bells(model.transition, rng)
        pairs = [(rng.uniform(0, 80), rng.uniform(0, 80)) for _ in range(3)]
        rows = [rng.choice([(a, b), (a, nan), (nan, b), (nan, nan)]) for a, b in pairs]
        try:
            seen = lesson.evidence(model, skipping_failed_sensors(bells), rows)
        except ValueError as error:
            assert "too far out" in str(error)
            outcomes["refused"] += 1
        else:
            assert_answers_are_the_bells_own(lesson, model, bells, rows, seen)
            outcomes["answered"] += 1
    assert min(outcomes["refused"], outcomes["answered"]) > 30


def test_tiny_height_of_a_lone_sensor_is_checked_only_if_a_bell_gives_it(lesson):
    # The state never changes. Lone readings put b behind by 800, then a by 1,000.
    rows = [(0, nan), (32.5, nan), (nan, 32.5)]
    shares, _ = every_path_of_readings(UNDERDOG, FAR_APART, rows)
    assert shares["b", "b", "b"] == approx(1)

    bells = skipping_failed_sensors(FAR_APART)
    with raises(ValueError, "tiny heights could matter"):
        lesson.evidence(UNDERDOG, bells, rows)
    ready_made = {state: bell.pdf(0) for state, bell in FAR_APART.items()}
    seen = lesson.evidence(UNDERDOG, bells, [ready_made, *rows[1:]])
    assert seen[0] == {"a": approx(1 / sqrt(tau)), "b": 0}


@pytest.mark.parametrize("row", [(nan, 0), (0, nan)])
def test_nan_is_refused_if_only_one_bell_reads_it(lesson, row):
    bells = {
        0: SimpleNamespace(pdf=lambda row: NormalDist().pdf(row[0])),
        1: SimpleNamespace(pdf=lambda row: NormalDist().pdf(row[1])),
    }
    with raises(ValueError, "NaN at position 1"):
        lesson.evidence(equal_moves(HALVES, HALVES), bells, [(0, 0), row])


# Recipe: DNA --------------------------------------------------------------------------


def test_records_are_read_however_they_are_laid_out(lesson):
    rng = random.Random(1)
    for _ in range(50):
        expected = [
            (f"gene {n}", rng.choices("ACGTNR", k=rng.randint(1, 30))) for n in range(3)
        ]
        newline = rng.choice(["\n", "\r\n", "\r"])
        text = ""
        for name, bases in expected:
            text += f"{newline}>{name}{newline}"
            for base in bases:
                text += rng.choice([base, base.lower()])
                text += rng.choice(["", "", "", " ", "\t", newline, newline * 2])
        assert lesson.records(text) == expected


def test_record_with_no_bases_is_left_out_but_not_one_with_no_name(lesson):
    assert lesson.records(">empty\n\n>\nAC\n>last\n") == [("", ["A", "C"])]


def model_of_bases(alphabet, state_per_base):
    """Return a model with no two bases alike. A state per base leaves its zeros out."""
    if not state_per_base:
        return random_model([0, ""], alphabet, random.Random(1))
    guess = random_model(alphabet, alphabet, random.Random(1))
    return with_dice(guess, *({base: 1} for base in alphabet))


@pytest.mark.parametrize("state_per_base", [False, True])
@pytest.mark.parametrize("alphabet", ["ACGT", "ACGU"])
def test_ambiguous_bases_add_up_every_sequence_they_may_stand_for(
    lesson, alphabet, state_per_base
):
    model = model_of_bases(alphabet, state_per_base)
    a, c, g, t = alphabet
    meanings = {base: base for base in alphabet}
    meanings |= {"R": a + g, "Y": c + t}  # IUPAC's codes: purine and pyrimidine,
    meanings |= {"S": g + c, "W": a + t}  # strong and weak,
    meanings |= {"K": g + t, "M": a + c}  # keto and amino; then all but one, and all
    for code, excluded in zip("BDHVN", alphabet + "-", strict=True):
        meanings[code] = alphabet.replace(excluded, "")
    rng = random.Random(1)
    for code in meanings:
        bases = [*rng.choices(list(meanings), k=2), code]
        joint = Counter()
        for plain in product(*map(meanings.get, bases)):
            joint.update(every_path(model, plain))
        seen = [lesson.observe(model, base) for base in bases]
        assert joint[tuple(viterbi(model, seen)[0])] == approx(max(joint.values()))
        assert log_likelihood(model, seen) == approx(log(joint.total()))
        assert lesson.my_forward(model, seen) == approx(log(joint.total()))


def test_observe_leaves_a_gap_and_an_unknown_letter_to_the_module(lesson):
    observe = partial(lesson.observe, lesson.dna)
    assert log_likelihood(lesson.dna, map(observe, ["A", None])) == approx(log(0.25))
    for letter in "U-":
        with raises(ValueError, f"unknown symbol {letter!r} at position 1"):
            viterbi(lesson.dna, map(observe, ["A", letter]))


# Recipe: tagging words ----------------------------------------------------------------


def test_tagger_smooths_its_words_and_not_its_moves():
    rng = random.Random(1)
    for _ in range(30):
        runs = random_runs(rng)
        tagger = run_lines("counted smoothed tagger", runs=runs).tagger
        tags, seen = random_sentence(runs, rng)
        joint = {
            path: tagged_by_hand(runs, path, seen, on_moves=0, on_words=0.01)
            for path in product(tags, repeat=3)
        }
        path, log_p = viterbi(tagger, seen)
        assert joint[tuple(path)] == approx(max(joint.values()))
        assert log_p == approx(log(max(joint.values())))


# Recipe: following a stream -----------------------------------------------------------


def test_follow_matches_enumeration(lesson):
    for model, seen, _ in POSSIBLE[:100]:
        answers = lesson.follow(model, iter(seen))
        for so_far, beliefs in zip(prefixes(seen), answers, strict=True):
            *_, now, ahead = columns_by_enumeration(model, [*so_far, None], sum)
            total = sum(now.values())
            expected = [{s: c[s] / total for s in c} for c in (now, ahead)]
            assert_columns(beliefs, expected)


def test_follow_reads_no_further_than_it_has_answered(lesson):
    stream = iter(DAYS)
    now, _ = next(lesson.follow(lesson.weather, stream))
    assert now["sun"] == approx(0.45 / 0.49)
    assert list(stream) == ["coat", "coat"]


def test_follow_goes_as_far_as_any_path_does(lesson):
    for model, seen, _ in IMPOSSIBLE:
        beliefs = []
        with raises(ValueError, "no path"):
            beliefs.extend(lesson.follow(model, seen))
        assert len(beliefs) == first_impossible_position(model, seen)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"High": 1, "low": 1}, "unknown state 'High'"),
        ({"high": nan, "low": 1}, "evidence['high'] is nan"),
        (1100, "no path can produce 1100"),
    ],
)
def test_follow_refuses_a_bad_observation(lesson, observation, message):
    with raises(ValueError, message):
        list(lesson.follow(lesson.river, [None, observation]))


# Recipe: end states -------------------------------------------------------------------

CLOSE = {"end": 1}


def models_with_an_end(states, rng):
    """Yield models whose end may lead anywhere, and emit anything."""
    for _ in range(80):
        yield HMM(
            random_die(states, rng),
            {state: random_die(states, rng) for state in states},
            {state: {"$": 0, 0: 0} | random_die([0, "$"], rng) for state in states},
        )


@pytest.mark.parametrize(
    ("a", "b", "end"), [(0, "", "end"), ("a", "b", "</s>"), ("", 1, 0), (0, 1, "")]
)
def test_closed_sequence_sums_the_paths_that_end_only_at_its_close(lesson, a, b, end):
    rng = random.Random(1)
    possible = 0
    for model in models_with_an_end([a, b, end], rng):
        before = copy.deepcopy(model)
        seen = [*rng.choices([0, "$", None, {a: 1, b: 2, end: 3}], k=3), {end: 1}]
        joint = every_path(model, seen)
        joint = {path: p for path, p in joint.items() if end not in path[:-1]}
        closed = lesson.ended(model, end)
        assert model == before
        assert log_likelihood(closed, seen) == approx(ln(sum(joint.values())))
        if any(joint.values()):
            possible += 1
            for path in (viterbi(closed, seen)[0], lesson.my_viterbi(closed, seen)):
                assert joint[tuple(path)] == max(joint.values())
            assert_key_is_exact(lesson, closed, seen)
            trained, _ = train_once(closed, seen)[1]
            assert cells_of(trained) == approx(update_by_enumeration(closed, [seen]))
    assert possible > 30


def test_end_of_another_name_must_be_named(lesson):
    moves = {"a": {"a": 0.5, "STOP": 0.5}, "STOP": {"STOP": 1}}
    model = HMM({"a": 1}, moves, dict.fromkeys(moves, {"x": 1}))
    path, log_p = viterbi(lesson.ended(model, end="STOP"), [*"xxx", {"STOP": 1}])
    assert (path, exp(log_p)) == (["a", "a", "a", "STOP"], approx(1 / 8))
    with raises(ValueError, "no state 'end'; pass as end one of ['a', 'STOP']"):
        lesson.ended(model)


def test_end_is_found_in_a_model_loaded_from_json(lesson):
    """The loaded name equals "end", but is another object."""
    moves = {"a": {"a": 0.5, "end": 0.5}, "end": {"end": 1}}
    saved = json.dumps([{"a": 1}, moves, dict.fromkeys(moves, {"x": 1})])
    model = lesson.ended(HMM(*json.loads(saved)))
    assert exp(log_likelihood(model, [*"xxx", CLOSE])) == approx(1 / 8)


def test_counted_end_matches_counting_by_hand(lesson):
    rng = random.Random(1)
    for _ in range(30):
        runs = random_runs(rng)
        as_tuples = [(tuple(tags), tuple(words)) for tags, words in runs]
        closed = run_lines("closed", runs=as_tuples).closed
        assert [(tags[:-1], words[:-1]) for tags, words in closed] == runs
        assert {(tags[-1], words[-1]) for tags, words in closed} == {("end", None)}
        model = lesson.ended(estimate(*closed, pseudocount=0.5))
        tags, seen = random_sentence(runs, rng)
        joint = {
            path: tagged_by_hand(closed, path, [*seen, None], 0.5, 0.5)
            for path in product(tags, tags, tags, ["end"])
        }
        path, _ = viterbi(model, [*seen, CLOSE])
        assert joint[tuple(path)] == approx(max(joint.values()))
        assert log_likelihood(model, [*seen, CLOSE]) == approx(log(sum(joint.values())))


def test_gap_may_be_the_end_unless_it_is_written_as_no_end(lesson):
    names = run_lines("runs closed closer no_end", ended=lesson.ended)
    words = ["the", "dog", "barks"]
    *_, (forecast, _) = lesson.follow(names.closer, [*words, None])
    *_, (unknown_word, _) = lesson.follow(names.closer, [*words, names.no_end])

    joint = every_path(names.closer, [*words, None])
    for belief, barred in [(forecast, None), (unknown_word, "end")]:
        paths = {path: p for path, p in joint.items() if path[-1] != barred}
        shares = {path: p / sum(paths.values()) for path, p in paths.items()}
        assert belief == approx(shares_at(-1, shares, names.closer))
    # A verb led once to the end and once to DET, and each of 4 moves has 0.01 more.
    assert forecast["end"] == approx(1.01 / 2.04, abs=1e-3)
    assert unknown_word["DET"] == approx(1.01 / 1.03, abs=1e-3)


def test_end_swallows_no_inner_gap_and_no_unseen_word(lesson):
    assert viterbi(lesson.ending, ["x", "x", None, CLOSE])[0] == ["a", "a", "b", "end"]

    runs = [(["D", "N", "end"], ["the", "dog", None])] * 20
    model = lesson.ended(estimate(*runs, pseudocount=0.01, symbols=["new"]))
    words = ["the", "dog", "new"]
    assert "end" not in viterbi(model, [*words, CLOSE])[0][:-1]
    assert "end" not in viterbi(model, words)[0]
    assert [now["end"] for now, _ in lesson.follow(model, words)] == [0, 0, 0]


def test_ended_model_gives_eisners_likelihood(lesson):
    seen = [*ICE_CREAMS, CLOSE]
    steps = islice(baum_welch(lesson.ended(EISNER), seen), 11)
    likelihoods = [exp(log_p) for _, log_p in steps]
    assert likelihoods == approx(EISNERS_LIKELIHOODS, rel=1e-11, abs=0)


def test_last_forward_column_times_the_moves_to_the_end_is_eisners_likelihood():
    last = trellis(EISNER, ICE_CREAMS, sum)[-1]
    on_paper = sum(last[state] * EISNER.transition[state]["end"] for state in "CH")
    assert on_paper == approx(EISNERS_LIKELIHOODS[0], rel=1e-11, abs=0)


def test_ended_model_takes_closed_readings(lesson):
    rng = random.Random(1)
    for _ in range(20):
        guess = random_model(["a", "b", "end"], "x", rng)
        model = lesson.ended(HMM(guess.start, guess.transition))
        readings = [rng.uniform(-5, 45), None, rng.uniform(-5, 45), CLOSE]
        seen = lesson.evidence(model, FAR_APART, readings)
        assert_answers_are_the_bells_own(lesson, model, FAR_APART, readings, seen)


def test_ended_model_saves_but_does_not_sample(lesson):
    assert lesson.from_text(lesson.to_text(lesson.ending)) == lesson.ending
    with raises(ValueError, "transition['end'] sums to 0"):
        sample(lesson.ending, 3)


# Recipe: models from books and files --------------------------------------------------


def test_table_reads_a_row_per_state(lesson):
    rng = random.Random(1)
    matrix = [[rng.random() for _ in range(4)] for _ in range(3)]
    rows, columns = ["c", 0, ""], ["w", "", 0, "0"]
    table = lesson.table(rows, columns, matrix)
    for i, j in product(range(3), range(4)):
        assert table[rows[i]][columns[j]] == matrix[i][j]


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([4, 4], "the matrix has length 2, but rows has length 3"),
        ([3, 3, 3, 3], "the matrix has length 4, but rows has length 3"),  # transposed
        ([4, 3, 4], "row 'a' has length 3, but columns has length 4"),
        ([4, 4, 5], "row 'b' has length 5, but columns has length 4"),
    ],
)
def test_table_names_a_length_that_does_not_fit(lesson, lengths, message):
    with raises(ValueError, message):
        lesson.table("cab", "wxyz", (iter([1] * length) for length in lengths))


@pytest.mark.parametrize(
    ("rows", "columns", "matrix", "what", "name"),
    [
        ("aba", "xy", [[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]], "rows", "a"),
        ("a", ["the", "dog", "the"], [[5, 3, 2]], "columns", "the"),
        ("a", [1, 0, 0], [[5, 3, 2]], "columns", 0),
        ("a", [1, 2, 1.0], [[5, 3, 2]], "columns", 1.0),  # one key to a dict
    ],
)
def test_table_names_a_repeated_name(lesson, rows, columns, matrix, what, name):
    with raises(ValueError, f"{what} repeats the name {name!r}"):
        lesson.table(iter(rows), iter(columns), matrix)


def test_table_does_not_compare_each_name_with_every_other(lesson):
    compared = []

    class Word(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            compared.append(other)
            return super().__eq__(other)

    words = [Word(number) for number in range(1000)]
    with raises(ValueError, "repeats the name '999'"):
        lesson.table("a", [*words, "999"], [[1] * 1001])
    assert len(compared) < 5000  # every pair would be 500,000


def test_table_takes_a_dicts_keys_as_names_in_their_order(lesson):
    names = {"worn": 0.2, "sound": 0.8}.keys()
    assert lesson.table(names, names, [[0.9, 0.1], [0.3, 0.7]]) == {
        "worn": {"worn": 0.9, "sound": 0.1},
        "sound": {"worn": 0.3, "sound": 0.7},
    }


def test_table_takes_an_array_but_no_row_whose_keys_could_pass_for_numbers(lesson):
    assert lesson.table("a", [0, 1], Matrix([[0.7, 0.3]])) == {"a": {0: 0.7, 1: 0.3}}
    with raises(TypeError, "row 'a' has labels"):
        lesson.table("a", [0, 1], [{0: 0.7, 1: 0.3}])


def test_table_tells_labelled_rows_to_go_to_hmm_as_dicts(lesson):
    a, b = ValueCounts("HHHT"), ValueCounts("TTTH")
    with raises(TypeError, "row 'b' has labels, which table would ignore") as caught:
        lesson.table("ab", "HT", [[0.75, 0.25], b])
    assert "If they are your names, pass dicts straight to HMM" in str(caught.value)
    model = with_dice(UNDERDOG, a.to_dict(), b.to_dict())
    assert model.emission == {"a": {"H": 0.75, "T": 0.25}, "b": {"H": 0.25, "T": 0.75}}


def test_table_tells_rows_with_default_labels_to_go_by_position(lesson):
    loaded = dict(enumerate([0.1, 0.1, 0.1, 0.1, 0.1, 0.5]))  # labelled 0 to 5
    with raises(TypeError, "To go by position instead, pass a plain list of numbers"):
        lesson.table("L", "123456", [loaded])
    dice = lesson.table("L", "123456", [list(loaded.values())])
    assert dice == {"L": casino().emission["L"]}


@pytest.mark.parametrize("fields", [["T", "H"], ["shape", "colour"]])
def test_table_reads_a_named_tuple_by_position(lesson, fields):
    row = namedtuple("Row", fields)(0.9, 0.1)
    assert lesson.table("a", "HT", [row]) == {"a": {"H": 0.9, "T": 0.1}}


@pytest.mark.parametrize(
    "matrix",
    [
        {"a": [0.9, 0.1], "b": [0.3, 0.7]},
        {(0.9, 0.1): "a", (0.3, 0.7): "b"},
        Frame({"H": {"a": 0.9, "b": 0.3}, "T": {"a": 0.1, "b": 0.7}}),
        PolarsFrame([[0.9, 0.3], [0.1, 0.7]]),
    ],
)
def test_table_sends_a_labelled_matrix_to_the_readme(lesson, matrix):
    with raises(TypeError, "the matrix has labels, which table would ignore") as caught:
        lesson.table("ab", "HT", matrix)
    (heading,) = re.findall(r'see "(.*)" in hmm_ref\'s README', str(caught.value))
    assert f"\n## {heading}\n" in README
    assert "(" not in str(caught.value)  # any one call transposes some layout


@pytest.mark.parametrize("kind", [set, ForeignSet])
def test_table_refuses_a_set_of_rows(lesson, kind):
    with raises(TypeError, "the matrix is a set; pass a list, in the order of rows"):
        lesson.table("ab", "HT", kind([(0.9, 0.1), (0.3, 0.7)]))


def test_table_takes_an_iterator_of_rows(lesson):
    by_column = [[0.9, 0.3], [0.1, 0.7]]
    assert lesson.table("ab", "HT", zip(*by_column, strict=True)) == {
        "a": {"H": 0.9, "T": 0.1},
        "b": {"H": 0.3, "T": 0.7},
    }


def test_saved_text_keeps_lopsided_models_in_their_order(lesson):
    for seed in range(40):
        model = lesson.lopsided(seed, 1000)
        assert repr(lesson.from_text(lesson.to_text(model) + "\r\n")) == repr(model)


def test_json_keeps_lopsided_models_whose_names_are_strings(lesson):
    for seed in range(40):
        model = lesson.lopsided(seed, 1000)
        dice = model.emission.values()
        model = with_dice(model, *({str(k): die[k] for k in die} for die in dice))
        assert HMM(**json.loads(json.dumps(dataclasses.asdict(model)))) == model


def test_saved_text_keeps_every_name_and_number(lesson):
    partial_table = HMM({"\u00e9": 0.5}, {"\u00e9": {}}, as_typed=True)
    numbered = random_model([0, "", "0", ("s", 1)], [0, "", "0"], random.Random(1))
    for model in (partial_table, numbered):
        assert lesson.from_text(lesson.to_text(model)) == model


@dataclasses.dataclass(frozen=True)
class Tag:
    name: str


ODD_NAMES = [NumpyInt(1), object(), Tag("noun")]


@pytest.mark.parametrize(
    "model", [urns(), *(random_model([name], "x") for name in ODD_NAMES)]
)
def test_model_that_would_not_load_fails_on_saving(lesson, model):
    with pytest.raises(ValueError, match=r"cannot save Fractions, NumPy.*\.tolist"):
        lesson.to_text(model)


# The README, upgrades and saved models ------------------------------------------------


def test_all_lists_the_public_names_and_the_docs_name_them():
    defined = re.findall(r"^(?:def|class) ([a-zA-Z]\w*)", SOURCE, re.MULTILINE)
    assert sorted(hmm_ref.__all__) == sorted(defined)
    (index,) = re.findall(r"^Start here.*?\n\n", hmm_ref.__doc__, re.M | re.DOTALL)
    assert set(defined) <= set(re.findall(r"\w+", index))
    table = "".join(re.findall(r"^\| `.*?\|", README, re.MULTILINE))
    assert set(defined) <= set(re.findall(r"`(\w+)\(", table))


def test_readmes_commands_hold_no_comments():
    blocks = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)
    assert blocks
    assert "#" not in "".join(blocks)  # pasted into zsh, one would be an argument


def test_readmes_way_through_pandas_keeps_its_own_model():
    names = {"HMM": HMM, "pd": SimpleNamespace(DataFrame=Frame)}
    exec("".join(sources(README, "health = ")), names)
    (call,) = re.findall(r"`(pd\.DataFrame.*?)`", README)
    model = dataclasses.replace(names["health"], emission=eval(call, names))
    assert model.emission == {
        "well": {"run": 0.7, "rest": 0.3, "cough": 0},
        "ill": {"run": 0, "rest": 0.5, "cough": 0.5},
    }


def test_readmes_row_makes_a_state_that_only_ends_runs_final():
    model = estimate((["here", "here", "gone"], "xxy"))
    assert model.transition["gone"] == {"here": 0.5, "gone": 0.5}
    (moves,) = re.findall(r"`(model\.transition \|.*?)`", README)
    final = HMM(model.start, eval(moves, {"model": model}), model.emission)
    assert exp(log_likelihood(final, "xyy")) == approx(0.5)  # here, gone, gone
    assert log_likelihood(final, "xyx") == -inf


def test_module_runs_when_pasted_whole_below_other_code():
    namespace = {"__name__": __name__}
    exec("MINE = 1\n" + SOURCE, namespace)
    assert eval("viterbi(urns(), 'RBR')[0]", namespace) == ["1", "2", "1"]


def upgrade_step(beginning, **names):
    """Run the step of the README's upgrade table that begins so."""
    table = README[README.index("## Upgrading") :]
    (step,) = re.findall(rf"`({re.escape(beginning)}.*?)`", table)
    return eval(step, vars(hmm_ref) | names)


def whole(saved):
    return upgrade_step("HMM(**dict(saved, as_typed", saved=saved)


@pytest.mark.parametrize("ending", ["}", ', "as_typed": false}', ', "as_typed": true}'])
def test_json_of_both_formats_opens_whole(ending):
    saved = json.loads(
        '{"start": {"a": 1}, "transition": {"a": {"a": 0.75, "b": 0.25}, '
        '"b": {"b": 1}}, "emission": {"a": {"x": 0.2, "y": 0.3, "z": 0.5}, '
        '"b": {"x": 0, "y": 1.0}}' + ending
    )
    assert dataclasses.asdict(HMM(**saved)) == {"as_typed": False} | saved
    assert dataclasses.asdict(whole(saved)) == saved | {"as_typed": True}


ROUNDED = (
    '{"start": {"ok": 1}, "transition": {"ok": {"ok": 0.999}}, '
    '"emission": {"ok": {"x": 0.333, "y": 0.333, "z": 0.333}}'
)


def test_rounded_rows_of_format_1_open_whole_by_the_upgrade_step():
    saved = json.loads(ROUNDED + "}")
    with pytest.raises(ValueError, match=r"(?s)sums to 0.999.*as_typed=True"):
        HMM(**saved)
    assert dataclasses.asdict(whole(saved)) == saved | {"as_typed": True}


def test_rounded_rows_of_format_2_open_whole():
    saved = json.loads(ROUNDED + ', "as_typed": true}')
    assert dataclasses.asdict(HMM(**saved)) == saved


@pytest.mark.parametrize("ending", ["}", ', "as_typed": true}'])
def test_rounded_rows_sample_as_in_version_1_by_the_upgrade_step(ending):
    saved = json.loads(ROUNDED + ending)
    with pytest.raises(ValueError, match=r"(?s)sums to 0.999.*normalize=True"):
        sample(whole(saved), 1)
    model = upgrade_step("HMM(**saved, normalize", saved=saved)
    assert "".join(sample(model, 12, random.Random(1))[1]) == "zxyzxyxzzxyy"


def test_table_that_only_looks_transposed_opens_by_the_upgrade_steps():
    moves = {"a": {"a": 0.5, "b": 0.495}, "b": {"a": 0.5001, "b": 0.5049}}
    dice = dict.fromkeys("ab", {"x": 1})
    saved = {"start": {"a": 1}, "transition": moves, "emission": dice}
    with raises(ValueError, "transposed"):
        HMM(**saved, normalize=True)
    assert dataclasses.asdict(whole(saved)) == saved | {"as_typed": True}

    divided = {state: upgrade_step("{state: n", row=moves[state]) for state in moves}
    assert HMM({"a": 1}, divided).transition["a"]["a"] == approx(100 / 199)


def test_other_upgrade_steps():
    m = SimpleNamespace(**vars(casino()))
    assert upgrade_step("bare_viterbi(", m=m, observations="66")[0] == ["L", "L"]
    assert upgrade_step("estimate(", runs=[["aa", "xy"]]) == coin()
    assert upgrade_step("repr(", model=coin()).startswith("HMM(start={'a': 1}, ")
    names = {10, 9}
    assert list(random_model(names, "x").start) == [10, 9]  # "10" sorts before "9"
    in_order = upgrade_step("list(names", names=names)
    assert list(random_model(in_order, "x").start) == [*names]


def test_seed_gives_the_run_that_version_1_gave():
    states, balls = sample(urns(), 20, random.Random(7))
    assert ("".join(states), "".join(balls)) == (
        "12211121223312122121",
        "RRBBRRBRBBRRRBBBRRBB",
    )
