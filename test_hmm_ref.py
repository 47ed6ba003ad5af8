"""Expected values come from enumeration, a hand calculation or a named source."""

import ast
import copy
import dataclasses
import inspect
import os
import random
import re
import subprocess
import sys
import tracemalloc
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import cycle, islice, pairwise, product
from math import exp, inf, log, nan
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx

import hmm_ref
from hmm_ref import (
    HMM,
    backward,
    baum_welch,
    casino,
    estimate,
    format_trellis,
    forward,
    log_joint,
    log_likelihood,
    posterior,
    roll,
    sample,
    transit,
    trellis,
    urns,
    viterbi,
)

SOURCE = Path(hmm_ref.__file__).read_text(encoding="utf-8")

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


def with_dice(model, *dice):
    return dataclasses.replace(model, emission=dict(zip(model.transition, dice)))


# The casino with its fair die typed as in print: that row sums to 1.002.
ROUNDED = with_dice(casino(), dict.fromkeys("123456", 0.167), casino().emission["L"])


def raises(error, text):
    return pytest.raises(error, match=re.escape(text))


def train_once(model, observations):
    return list(islice(baum_welch(model, observations), 2))


def ln(p):
    return log(p) if p else -inf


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


def random_cases(count):
    """Yield (model, observations), with names that are falsy or do not sort."""
    rng = random.Random(2026)
    for _ in range(count):
        states = rng.sample([0, "", ("s", 1), "t"], rng.choice([1, 2, 3, 3, 3, 4]))
        model = HMM(
            random_die(states, rng),
            {state: random_die(states, rng) for state in states},
            {state: random_die([0, "x", ()], rng) for state in reversed(states)},
        )
        listed = Counter(symbol for die in model.emission.values() for symbol in die)
        length = rng.randint(1, 7 - len(states))
        yield model, [rng.choice([*listed, None]) for _ in range(length)]


def every_path(model, observations, first_die=None):
    """Return {path: P(path, observations)}, straight from the definition."""
    joint = {}
    for path in product(model.transition, repeat=len(observations)):
        p = (first_die or model.start).get(path[0], 0) if path else 1
        for previous, state in pairwise(path):
            p *= model.transition[previous].get(state, 0)
        for state, symbol in zip(path, observations):
            if symbol is not None:
                p *= model.emission[state].get(symbol, 0)
        joint[path] = p
    return joint


def prefixes(sequence):
    return [sequence[: end + 1] for end in range(len(sequence))]


CASES = [(model, seen, every_path(model, seen)) for model, seen in random_cases(500)]
POSSIBLE = [case for case in CASES if any(case[2].values())]
IMPOSSIBLE = [case for case in CASES if not any(case[2].values())]


def first_impossible_position(model, seen):
    alive = [any(every_path(model, part).values()) for part in prefixes(seen)]
    return alive.index(False)


def test_random_cases_cover_both_outcomes():
    assert len(POSSIBLE) > 250
    assert len(IMPOSSIBLE) > 30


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
        ({"a": 0.9}, ValueError, " sums to 0.9, not 1"),
        ({"a": 1.0051}, ValueError, " sums to 1.0051, not 1"),
        ({"a": Fraction(9949, 10000)}, ValueError, " sums to 0.9949, not 1"),
        ({}, ValueError, " sums to 0, not 1"),
        ({"a": inf}, ValueError, " sums to inf, not 1"),
        ({"a": 1.5, "b": -0.5}, ValueError, "['b'] is -0.5"),
        ({"a": nan}, ValueError, "['a'] is nan"),
        ({"a": 1, "b": Fraction(1, 10**400)}, ValueError, "['b'] is too small"),
        ({"a": "1"}, TypeError, "['a'] is '1'"),
        ({"a": None}, TypeError, "['a'] is None"),
        ([0.5, 0.5], TypeError, " must be a dict, not [0.5, 0.5]"),
    ],
)
def test_bad_row_is_named(row, error, message):
    with raises(error, "start" + message):
        coin(start=row)
    with raises(error, "transition['a']" + message):
        coin(transition={"a": row})
    with raises(error, "emission['a']" + message):
        coin(emission={"a": row})
    with raises(error, "die" + message):
        roll(row)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"start": {"A": 1}}, "transition has no row for state 'A'"),
        (
            {"transition": {"a": {"a": 1, "b": 0}}},
            "transition has no row for state 'b'",
        ),
        ({"emission": {"b": {"x": 1}}}, "transition has no row for state 'b'"),
        ({"emission": {}}, "emission has no row for state 'a'"),
        ({"emission": {"a": {None: 1}}}, "emission['a']: None"),
        ({"transition": {"a": {"a": 1}, None: {"a": 1}}}, "transition[None]: None"),
    ],
)
def test_tables_that_do_not_fit_together_are_refused(changes, message):
    with raises(ValueError, message):
        coin(**changes)


def test_matrix_is_refused():
    with raises(TypeError, "transition must be a dict, not [[1]]"):
        coin(transition=[[1]])


@pytest.mark.parametrize(
    "row", [[0.167] * 6, [0.333] * 3, [0.335] * 3, [0.5, 0.495], [1, 5e-324]]
)
def test_row_near_one_is_used_as_typed(row):
    model = coin(emission={"a": dict(enumerate(row))})
    assert viterbi(model, [0, 1])[1] == approx(log(row[0]) + log(row[1]))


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


# Rolling the dice ---------------------------------------------------------------------


def scripted(*points):
    return SimpleNamespace(random=iter(points).__next__)


@pytest.mark.parametrize("p", [0.167, 0.166])
def test_roll_gives_each_face_its_share_of_the_line(p):
    rng = scripted(*[(step + 0.5) / 6000 for step in range(6000)])
    die = dict.fromkeys("123456", p)
    assert Counter(roll(die, rng) for _ in range(6000)) == dict.fromkeys(die, 1000)


@pytest.mark.parametrize("p", [0.498, 0.5, 0.502, Fraction(499, 1000)])
def test_roll_never_gives_an_outcome_of_probability_zero(p):
    die = {"first": 0, "a": p, "middle": 0, "b": p, "last": 0}
    rng = scripted(0.0, 0.5 + 2**-53, 1 - 2**-53)
    assert [roll(die, rng) for _ in range(3)] == ["a", "b", "b"]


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
        {"a": 0.3, "b": 0.7},
        {"a": {"a": 0.9, "b": 0.1}, "b": {"a": 0.4, "b": 0.6}},
        {"a": {"x": 0.8, "y": 0.2}, "b": {"x": 0.25, "y": 0.75}},
    )
    rng, runs = random.Random(1), 10_000
    counts = Counter(tuple(map(tuple, sample(model, 2, rng))) for _ in range(runs))
    for seen in product("xy", repeat=2):
        for path, p in every_path(model, seen).items():
            assert counts[path, seen] == approx(runs * p, abs=4 * (runs * p) ** 0.5)


def test_first_fixes_the_first_state():
    model = HMM({1: 1}, {0: {1: 1}, 1: {0: 1}}, {0: {"x": 1}, 1: {"y": 1}})
    assert sample(model, 3, first=0) == ([0, 1, 0], ["x", "y", "x"])
    assert sample(model, 3) == ([1, 0, 1], ["y", "x", "y"])
    assert sample(model, 0, first=0) == ([], [])


@pytest.mark.parametrize(("length", "error"), [(-1, ValueError), (1e4, TypeError)])
def test_bad_length_is_refused(length, error):
    with pytest.raises(error, match=f"length .* {length}"):
        sample(casino(), length)


def test_unknown_state_is_refused():
    with raises(ValueError, "unknown state 'f'; known ones include ['F', 'L']"):
        transit(casino(), "f")
    with raises(ValueError, "unknown state ['F']"):
        sample(casino(), 0, first=["F"])
    with raises(ValueError, "unknown state 'c' at position 2"):
        log_joint(ONE_WAY, "bac", "xxx")
    with raises(ValueError, "known ones include [0, 1, 2, 3, 4, 5, 6, 7]"):
        transit(estimate((range(20), "x" * 20)), 20)


# Which path? --------------------------------------------------------------------------


def test_viterbi_finds_the_best_of_every_path():
    for model, seen, joint in POSSIBLE:
        path, log_p = viterbi(model, seen)
        assert joint[tuple(path)] == max(joint.values())
        assert log_p == approx(log(max(joint.values())), abs=1e-12)


@pytest.mark.parametrize("function", [viterbi, posterior, train_once])
def test_first_impossible_position_is_named(function):
    for model, seen, _ in IMPOSSIBLE:
        at = first_impossible_position(model, seen)
        message = f"no path can produce {seen[at]!r} at position {at}"
        with raises(ValueError, message):
            function(model, seen)


def test_log_joint_scores_every_path():
    for model, seen, joint in CASES:
        scores = [log_joint(model, path, seen) for path in joint]
        assert scores == approx([ln(p) for p in joint.values()], abs=1e-12)


def test_unequal_lengths_are_refused():
    with raises(ValueError, "2 states but 3 observations"):
        log_joint(casino(), "FF", "123")
    with raises(ValueError, "run 1: 3 states, 2 symbols"):
        estimate(("F", "1"), ("FFF", "12"))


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
    assert viterbi(model, "xxxx")[0] == [states[0]] * 4
    assert format_trellis(model, "xxxx").splitlines()[1].count("*") == 4


def test_viterbi_runs_alone_on_any_object_with_three_dicts():
    imports = [
        ast.unparse(node)
        for node in ast.parse(SOURCE).body
        if isinstance(node, (ast.Import, ast.ImportFrom))
    ]
    namespace = {}
    exec("\n".join([*imports, inspect.getsource(viterbi)]), namespace)
    alone, model = namespace["viterbi"], SimpleNamespace(**vars(urns()))
    assert alone(model, "RBR") == (["1", "2", "1"], approx(log(1 / 60)))
    with raises(ValueError, "unknown symbol 'G' at position 1"):
        alone(model, "RG")


def test_file_can_be_cut_after_viterbi():
    top, _ = SOURCE.split("def log_joint")
    namespace = {"__name__": __name__}
    exec(top, namespace)
    assert eval("sample(casino(0, 0), 2, first='L')[0]", namespace) == ["L", "L"]
    assert eval("viterbi(urns(), 'RBR')[0]", namespace) == ["1", "2", "1"]


# The table one fills in by hand -------------------------------------------------------


def columns_by_enumeration(model, seen, combine):
    return [
        {
            state: combine(p for path, p in joint.items() if path[-1] == state)
            for state in model.transition
        }
        for joint in (every_path(model, part) for part in prefixes(seen))
    ]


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


def test_trellis_is_viterbis_by_default():
    last = {"1": Fraction(1, 60), "2": Fraction(1, 100), "3": Fraction(3, 200)}
    assert trellis(urns(), "RBR")[-1] == last


def test_fraction_trellis_goes_below_the_smallest_float():
    model = coin(emission={"a": dict.fromkeys("xy", Fraction(1, 2))})
    assert trellis(model, "x" * 1100)[-1] == {"a": Fraction(1, 2**1100)}


def test_format_trellis_stars_a_best_path():
    for model, seen, joint in POSSIBLE[:150]:
        states = list(model.transition)
        rows = format_trellis(model, seen).splitlines()[1:]
        stars = [(at, n) for n, row in enumerate(rows) for at in star_offsets(row)]
        path = tuple(states[n] for _, n in sorted(stars))
        assert joint[path] == max(joint.values())


def star_offsets(row):
    return [match.start() for match in re.finditer(r"\*", row)]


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


# How likely? --------------------------------------------------------------------------


def assert_columns(got, expected):
    assert got == [approx(column, abs=1e-12) for column in expected]


def test_log_likelihood_sums_every_path():
    for model, seen, joint in CASES:
        assert log_likelihood(model, seen) == approx(ln(sum(joint.values())), abs=1e-12)


def test_forward_is_the_log_of_the_sum_trellis():
    for model, seen, _ in CASES:
        table = trellis(model, seen, sum)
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
            for column, state in zip(expected, path):
                column[state] += float(p / total)
        assert_columns(posterior(model, seen), expected)


def test_identities_on_5000_rolls():
    model = casino()
    _, rolls = sample(model, 5000, random.Random(3))
    log_p = log_likelihood(model, rolls)
    assert viterbi(model, rolls)[1] < log_p
    for before, after in zip(forward(model, rolls), backward(model, rolls)):
        assert abs(sum(exp(before[s] + after[s] - log_p) for s in "FL") - 1) < 1e-8
    assert all(abs(sum(c.values()) - 1) < 1e-11 for c in posterior(model, rolls))


def test_best_path_is_never_likelier_than_the_sequence():
    for model, seen, _ in POSSIBLE:
        assert viterbi(model, seen)[1] <= log_likelihood(model, seen)


def test_state_that_trails_far_behind_is_kept_and_trains():
    assert log_likelihood(UNDERDOG, COMEBACK) == approx(LOG_COMEBACK)
    assert posterior(UNDERDOG, COMEBACK) == [{"a": 0, "b": 1}] * 401
    trained, _ = train_once(UNDERDOG, COMEBACK)[1]
    assert trained.start == {"a": 0, "b": 1}
    assert trained.emission["b"] == approx({"x": 400 / 401, "y": 1 / 401})


def test_log_likelihood_takes_a_generator_in_constant_memory():
    model, rolls = casino(), islice(cycle("123456"), 5000)
    tracemalloc.start()
    log_likelihood(model, rolls)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000  # a list of the rolls alone would take 40,000 bytes


def test_umbrella_world():
    """Russell and Norvig's example, with the values in aima-python's tests."""
    model = HMM(
        {"rain": 0.5, "dry": 0.5},
        {"rain": {"rain": 0.7, "dry": 0.3}, "dry": {"rain": 0.3, "dry": 0.7}},
        {"rain": {"U": 0.9, "N": 0.1}, "dry": {"U": 0.2, "N": 0.8}},
    )
    rain = [column["rain"] for column in posterior(model, "UNUNU")]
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


# Counting -----------------------------------------------------------------------------


def test_estimate_counts_each_run_apart_and_skips_none():
    model = estimate(("aab", "xyy"), ("", ""), (iter("ba"), iter([None, "x"])))
    assert model == HMM(
        {"a": 1 / 2, "b": 1 / 2},
        {"a": {"a": 1 / 2, "b": 1 / 2}, "b": {"a": 1, "b": 0}},
        {"a": {"x": 2 / 3, "y": 1 / 3}, "b": {"x": 0, "y": 1}},
    )


def test_pseudocount_goes_on_every_cell():
    model = estimate(("aa", "xx"), pseudocount=Fraction(1), states="b", symbols="y")
    third, quarter, half = Fraction(1, 3), Fraction(1, 4), Fraction(1, 2)
    assert model == HMM(
        {"a": 2 * third, "b": third},
        {"a": {"a": 2 * third, "b": third}, "b": {"a": half, "b": half}},
        {"a": {"x": 3 * quarter, "y": quarter}, "b": {"x": half, "y": half}},
    )


def test_row_with_no_data_is_uniform_in_declared_order():
    model = estimate(("a", "x"), states=iter("ba"), symbols=iter("zyxw"))
    assert list(model.transition) == ["b", "a"]
    assert model.transition["a"] == {"a": 0.5, "b": 0.5}
    assert model.emission["b"] == dict.fromkeys("wxyz", 0.25)


@pytest.mark.parametrize(
    ("runs", "options", "error", "message"),
    [
        ([], {}, ValueError, "nothing to train on"),
        ([("", "")], {"states": "a", "symbols": "x"}, ValueError, "nothing to train"),
        ([("a", [None])], {}, ValueError, "nothing to train on"),
        (["FL", "16"], {}, TypeError, "run 0 is not a (states, observations)"),
        ([["F", "L", "F"]], {}, TypeError, "is not a (states, observations) pair"),
        ([(["a", None], "xx")], {}, TypeError, "run 0, position 1: (None, 'x')"),
        ([("a", [["x"]])], {}, TypeError, "run 0, position 0: ('a', ['x']) is not one"),
        ([[(["a"], "x"), (["b"], "y")]], {}, TypeError, "not one state and one symbol"),
        ([("a", "x")], {"pseudocount": -1}, ValueError, "pseudocount must be"),
        ([("a", "x")], {"pseudocount": nan}, ValueError, "pseudocount must be"),
        ([("a", "x")], {"pseudocount": inf}, ValueError, "pseudocount must be"),
        ([("a", "x")], {"pseudocount": "1"}, TypeError, "pseudocount cannot be a str"),
    ],
)
def test_estimate_refuses(runs, options, error, message):
    with raises(error, message):
        estimate(*runs, **options)


# Baum-Welch ---------------------------------------------------------------------------


def rows_of(model):
    yield "start", model.start
    for table in ("transition", "emission"):
        for state, row in getattr(model, table).items():
            yield (table, state), row


def update_by_enumeration(model, sequences):
    """Count along every path, weighted by its share of its sequence's probability."""
    counts = defaultdict(Counter)
    for seen in filter(None, sequences):
        joint = {path: p for path, p in every_path(model, seen).items() if p}
        total = sum(joint.values())
        for path, p in joint.items():
            counts["start"][path[0]] += p / total
            for previous, state in pairwise(path):
                counts["transition", previous][state] += p / total
            for state, symbol in zip(path, seen):
                if symbol is not None:
                    counts["emission", state][symbol] += p / total
    for name, old in rows_of(model):
        total = counts[name].total()
        yield {key: counts[name][key] / total for key in old} if total else old


def differ(model):
    dice = [+Counter(die) for die in model.emission.values()]
    return len(dice) == 1 or any(die != dice[0] for die in dice)


TRAINABLE = [(model, seen) for model, seen, _ in POSSIBLE if differ(model)]


def test_one_update_matches_enumeration():
    for model, seen in TRAINABLE:
        sequences = [seen[:2], [], seen]
        steps = list(islice(baum_welch(model, *sequences), 2))
        assert steps[0][0] == model
        got = [row for _, row in rows_of(steps[1][0])]
        expected = list(update_by_enumeration(model, sequences))
        assert_columns(got, expected)
        for row, exact in zip(got, expected):
            assert all(row[key] == 0 for key in exact if exact[key] == 0)
        for each, log_p in steps:
            parts = [log_likelihood(each, sequence) for sequence in sequences]
            assert log_p == approx(sum(parts), abs=1e-12)


def test_training_never_lowers_the_likelihood():
    for model, seen in TRAINABLE[:100]:
        logs = [log_p for _, log_p in islice(baum_welch(model, seen, tolerance=0), 8)]
        assert len(logs) == 8
        assert all(new > old - 1e-12 for old, new in pairwise(logs))


def test_eisners_ice_cream():
    """Jason Eisner's ice-cream spreadsheet (2002): the likelihood at each iteration."""
    model = HMM(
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
    published = [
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
    steps = islice(baum_welch(model, "233232322313311121113121112332322$"), 11)
    assert [exp(log_p) for _, log_p in steps] == approx(published, rel=1e-11, abs=0)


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
def test_training_ends_at_the_first_small_change(options):
    steps = islice(baum_welch(casino(), SHORT_ROLLS, **options), 500)
    *changes, last = [new - old for (_, old), (_, new) in pairwise(steps)]
    assert last < options.get("tolerance", 1e-6) <= min(changes, default=inf)


def test_rounded_rows_do_not_end_training_early():
    # The first update takes away the surplus of 0.002, which can outweigh its gain.
    rolls = "123456" * 20
    assert len(list(baum_welch(ROUNDED, rolls, tolerance=99))) == 3
    lone = coin(emission={"a": dict.fromkeys("123456", 0.167)})
    expected = [120 * log(0.167), 120 * log(1 / 6), 120 * log(1 / 6)]
    assert [log_p for _, log_p in baum_welch(lone, rolls)] == approx(expected)


@pytest.mark.parametrize(
    "fixed", ["start", ["transition"], ("emission", "start"), {"emission"}]
)
def test_fixed_tables_are_held(fixed):
    *_, (trained, _) = islice(baum_welch(casino(), SHORT_ROLLS, fixed=fixed), 3)
    for name, table in vars(casino()).items():
        assert (getattr(trained, name) == table) == (name in fixed)


def test_state_never_visited_or_never_left_keeps_its_row():
    never_left, _ = train_once(ONE_WAY, "xxxy")[1]
    assert never_left.transition == {
        "a": approx({"a": 2 / 3, "b": 1 / 3}),
        "b": {"b": 1},
    }
    never_visited, _ = train_once(UNDERDOG, "y")[1]
    assert never_visited.emission["a"] == UNDERDOG.emission["a"]


@pytest.mark.parametrize("p", [1 / 6, 0.167])
def test_states_that_would_always_emit_alike_are_refused(p):
    fair = dict.fromkeys("123456", 1 / 6)
    model = with_dice(casino(0.5, 0.5), fair, {**dict.fromkeys(fair, p), "7": 0})
    with raises(ValueError, "all states emit alike: make their emission rows differ"):
        next(baum_welch(model, SHORT_ROLLS))


def test_rounding_noise_does_not_pass_for_a_difference():
    fair = dict.fromkeys("123456", 1 / 6)
    steady = dataclasses.replace(casino(), start={"F": 2 / 3, "L": 1 / 3})
    with raises(ValueError, "emit alike"):
        next(baum_welch(with_dice(steady, fair, fair), SHORT_ROLLS * 100))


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
        ([[["x"], ["x"]]], {}, TypeError, "sequence 0: ['x'] at position 0"),
        (["x"], {"fixed": ["emissions"]}, ValueError, "not 'emissions'"),
        (["x"], {"tolerance": -1}, ValueError, "tolerance must be"),
        (["x"], {"tolerance": None}, TypeError, "tolerance cannot be"),
    ],
)
def test_baum_welch_refuses(sequences, options, error, message):
    with raises(error, message):
        next(baum_welch(ONE_WAY, *sequences, **options))


# Every function that takes a model and observations -----------------------------------


def log_joint_of_four(model, observations):
    return log_joint(model, [next(iter(model.start))] * 4, observations)


READERS = [viterbi, log_joint_of_four, trellis, format_trellis]
READERS += [forward, backward, log_likelihood, posterior, train_once]


@pytest.mark.parametrize("function", READERS)
def test_unknown_symbol_is_refused(function):
    known = "known ones include ['1', '2', '3', '4', '5', '6']"
    with raises(ValueError, f"unknown symbol 6 at position 0; {known}"):
        function(casino(), [6, "1", "2", "3"])
    with raises(ValueError, f"unknown symbol '\\n' at position 3; {known}"):
        function(casino(), "123\n")
    with raises(TypeError, "['2'] at position 1 is not one symbol"):
        function(casino(), ["1", ["2"], "3", "4"])


@pytest.mark.parametrize("function", READERS)
def test_unknown_symbol_is_refused_after_an_impossible_one(function):
    with raises(ValueError, "unknown symbol '?' at position 3"):
        function(ONE_WAY, "xzx?")


@pytest.mark.parametrize("function", READERS)
def test_message_lists_only_a_few_symbols(function):
    model = coin(emission={"a": dict.fromkeys(range(1000), 0.001)})
    with pytest.raises(ValueError, match=r"\[0, 1, 2, 3, 4, 5, 6, 7\]$"):
        function(model, "what")


@pytest.mark.parametrize("function", READERS)
def test_any_iterable_serves_and_nothing_is_changed(function, capsys):
    model, seen = casino(), ["6", None, "1", "6"]
    before = copy.deepcopy((model, seen))
    assert function(model, iter(seen)) == function(model, seen)
    assert (model, seen) == before
    assert capsys.readouterr().out == ""


def test_no_observations():
    assert viterbi(casino(), "") == ([], 0.0)
    assert log_joint(casino(), "", "") == 0.0
    assert log_likelihood(casino(), "") == 0.0
    for function in (trellis, forward, backward, posterior):
        assert function(casino(), "") == []
    assert format_trellis(casino(), "") == ""


# The demo -----------------------------------------------------------------------------


def python(*arguments, hash_seed="0"):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(hmm_ref.__file__).parent,
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
    )


def labelled(label, text):
    return "".join(re.findall(rf"^{label} +(\w+)$", text, re.MULTILINE))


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
    assert hidden[0] == "F"
    assert list(inferred) == viterbi(casino(), rolls)[0]
    assert f"\n{sum(map(str.__eq__, hidden, inferred))} of 300 agree" in demo


def test_demo_counts_come_out_near_the_expected(demo):
    pairs = re.findall(r"(0\.\d+) \((0\.\d+)\)", demo)
    counted, expected = (list(map(float, column)) for column in zip(*pairs))
    assert expected == [*[0.167] * 6, *[0.1] * 5, 0.5, 0.9, 0.1, 0.2, 0.8, 0.667]
    assert counted == approx(expected, abs=0.03)
    assert counted != expected


def test_demo_counts_the_sample_that_it_announces(demo):
    rng = random.Random(0)
    _, rolls = sample(casino(), 300, rng, first="F")
    assert labelled("rolls", demo) == "".join(rolls)
    hidden, rolls = sample(casino(0.1, 0.2), 10_000, rng, first="F")
    sixes = Counter(zip(hidden, rolls))["L", "6"] / hidden.count("L")
    assert f"L rolls   6  {sixes:.3f}" in demo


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
    assert result.stdout == "rolls     6666\ninferred  LLLL\n\n"


@pytest.mark.parametrize(
    ("rolls", "message"), [("1, 2, 7", "'7' at position 2"), (" ,", "no rolls")]
)
def test_bad_rolls_get_a_short_message(rolls, message):
    result = python("hmm_ref.py", rolls)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_help_works_and_import_is_silent():
    assert "--seed N" in python("hmm_ref.py", "--help").stdout
    result = python("-c", "import hmm_ref")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
