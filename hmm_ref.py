# SPDX-License-Identifier: MIT
"""Discrete hidden Markov models, written to be read.

A hidden Markov model is a set of dice, one for each state. At every step the
current state's die gives a symbol, and a second roll picks the next state. You
see the symbols, but not the states. Which urns gave red, blue, red?

>>> path, log_p = viterbi(urns(), "RBR")
>>> "".join(path), round(exp(log_p), 4)
('121', 0.0167)

Start here      bare_viterbi, which stands alone
The model       HMM, and two worked examples: urns, casino
The dice        roll, transit, sample
Which path?     viterbi, best_paths, log_joint
How likely?     forward, log_likelihood, backward, posterior
Learning        estimate, random_model, expected_counts, baum_welch
Tables by hand  trellis, format_trellis, format_table, format_model

States and symbols are any hashable values but None and NaN. Logarithms are natural,
and positions count from 0. In the costs, a "pass" reads the whole transition table,
then visits each state and each possible move at most once per observation.
"""

import argparse
import random
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, Sized
from dataclasses import InitVar, dataclass, field, replace
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import partial, reduce
from itertools import accumulate, chain, combinations
from math import exp, inf, isclose, log, log1p
from numbers import Integral, Real
from sys import float_info
from typing import Any, TypeAlias

__all__ = [
    "bare_viterbi", "HMM", "urns", "casino", "roll", "transit", "sample",
    "viterbi", "best_paths", "log_joint",
    "forward", "log_likelihood", "backward", "posterior",
    "estimate", "random_model", "expected_counts", "baum_welch",
    "trellis", "format_trellis", "format_table", "format_model",
]  # fmt: skip


# Viterbi on plain dicts ---------------------------------------------------------------


def bare_viterbi(
    start: Mapping[Any, float | Fraction],
    transition: Mapping[Any, Mapping[Any, float | Fraction]],
    emission: Mapping[Any, Mapping[Any, float | Fraction]],
    observations: Iterable[Any],
) -> tuple[list[Any], float]:
    """Return the likeliest path of states, and log P(that path, observations).

    The probabilities are start[state], transition[previous][state] and
    emission[state][symbol]; one left out is zero. An observation is a symbol, None for
    "not observed", or evidence: a dict {state: P(what was seen, given state)}.

    What follows a state does not depend on how it was reached, so of all the ways
    into it only the best can go on to win. Keep one path and its score per state:

        new_score[state] = log_emission + max over previous of
                           (score[previous] + log_transition)

    Scores are logs, since plain products soon reach 0.0. Of equal floats, the state
    listed first in `transition` wins. Costs at most states * states per observation.

    >>> from math import exp
    >>> start = {"1": 1/3, "2": 1/3, "3": 1/3}  # three urns of red and blue balls
    >>> transition = {"1": {"1": 0.3, "2": 0.6, "3": 0.1},
    ...               "2": {"1": 0.5, "2": 0.2, "3": 0.3},
    ...               "3": {"1": 0.4, "2": 0.1, "3": 0.5}}
    >>> emission = {"1": {"R": 1/2, "B": 1/2},
    ...             "2": {"R": 1/3, "B": 2/3},
    ...             "3": {"R": 3/4, "B": 1/4}}
    >>> path, log_p = bare_viterbi(start, transition, emission, "RBR")
    >>> "".join(path), round(exp(log_p), 4)
    ('121', 0.0167)
    """
    # The three inner functions only check numbers and take their logs. On a first
    # reading, skip to "The algorithm starts here".

    def check_default(row: object, name: str) -> None:
        default = getattr(row, "default_factory", None)  # a defaultdict has one
        if default and default():
            advice = "write the entries out, or pass evidence"
            raise ValueError(f"{name}: a defaultdict's default is not read; {advice}")

    def logs(row: Mapping[Any, float | Fraction], name: str) -> list[tuple[Any, float]]:
        check_default(row, name)
        nonzero = []
        for state, p in row.items():
            if state not in transition:
                raise ValueError(f"{name}: transition has no row for state {state!r}")
            if 0 < p < inf:
                nonzero.append((state, log(p)))
            elif p != 0:  # negative, infinite or NaN
                raise ValueError(f"{name}: {p} for {state!r} is not a probability")
        return nonzero

    def steps() -> Iterable[tuple[int, object, list[tuple[Any, float]]]]:
        """Yield (position, observation, its (state, log_emission) pairs)."""
        for state, die in emission.items():
            check_default(die, f"emission[{state!r}]")
        odd = emission.keys() ^ transition.keys()  # states in one table, but not both

        known = {None: [(state, 0.0) for state in transition]}
        for position, observation in enumerate(observations):
            if isinstance(observation, dict):
                emissions = logs(observation, f"evidence at position {position}")
            elif observation in known:  # a symbol's logs are taken only once
                emissions = known[observation]
            elif odd:
                raise ValueError(f"emission or transition has no row for states {odd}")
            else:
                chances = {
                    state: p
                    for state in transition
                    if (p := emission[state].get(observation))
                }
                emissions = logs(chances, f"emission of {observation!r}")
                known[observation] = emissions
            yield position, observation, emissions

    # The algorithm starts here.
    # List the ways into each state. All paths leave from `begin`, whose row is `start`.
    begin = object()
    rows = {begin: start, **transition}
    arrivals: dict[object, list[tuple[object, float]]] = {state: [] for state in rows}
    for previous, row in rows.items():
        name = "start" if previous is begin else f"transition[{previous!r}]"
        for state, log_transition in logs(row, name):
            arrivals[state].append((previous, log_transition))

    # Extend the best path into each state. One that no path reaches is left out.
    impossible = -inf  # the log of 0
    score = {begin: 0.0}
    path: dict[object, tuple[Any, ...]] = {begin: ()}
    for position, observation, emissions in steps():
        new_score = {}
        new_path = {}
        for state, log_emission in emissions:
            best, winner = impossible, begin
            for previous, log_transition in arrivals[state]:
                if previous in score:
                    candidate = score[previous] + log_transition
                    if candidate > best:
                        best, winner = candidate, previous
            if best > impossible:
                new_score[state] = log_emission + best
                new_path[state] = (path[winner], state)  # a pair: nothing is copied
        if not new_score:
            raise ValueError(
                f"no path can produce {observation!r:.60} at position {position}"
            )
        score, path = new_score, new_path

    # Unwind the path that ends best: (((), "1"), "2") becomes ["1", "2"].
    last = max(rows, key=lambda state: score.get(state, impossible))
    states = []
    pair = path[last]
    while pair:
        pair, state = pair
        states.append(state)
    return states[::-1], score[last]


# The model ----------------------------------------------------------------------------

State: TypeAlias = Any
Symbol: TypeAlias = Any
Observations: TypeAlias = Iterable[Symbol]  # None or evidence may stand for a symbol
Number: TypeAlias = float | Fraction
Die: TypeAlias = Mapping[State | Symbol, Number]  # the probability of each outcome
Table: TypeAlias = Mapping[State, Die]
Row: TypeAlias = dict[State | Symbol, float]  # a working copy of a die, or of its logs
Column: TypeAlias = dict[State, float]  # a number per state, at one position
Departures: TypeAlias = dict[State, Row]  # the ways out of each state
Arrivals: TypeAlias = dict[State, list[tuple[State, float]]]  # the ways into each state
Path: TypeAlias = tuple[Any, ...]  # the pair (earlier path, state), or () to begin
Cells: TypeAlias = Mapping[State, Number | str]  # a column to print
Combine: TypeAlias = Callable[[list[float]], float]  # max or sum
Tables: TypeAlias = dict[str, Any]  # under "start", "transition" and "emission"

_BEGIN = object()  # the begin state: every path leaves from it, by the row `start`


@dataclass(frozen=True)
class HMM:
    """A hidden Markov model as three plain dicts. An entry left out is zero.

        start[state]                 P(state emits the first symbol)
        transition[previous][state]  P(state comes next, given previous)
        emission[state][symbol]      P(symbol, given state); optional without symbols

    Each row must sum to 1, to five decimals, and is divided by its total. `normalize`
    accepts any total above 0, so it takes rounded numbers, counts and percentages.
    `as_typed` takes rows as they stand, as a book's answer does.

    Without `as_typed`, `transition` is refused as transposed if its worst row misses a
    sum of 1, or of 100, by over ten times as much as its worst column does. The dicts
    are copied and checked once: to change a model, build a new one.

    >>> swap = {"a": {"b": 1}, "b": {"a": 1}}
    >>> HMM({"a": 0.499, "b": 0.499}, swap, normalize=True).start
    {'a': 0.5, 'b': 0.5}
    """

    start: Die
    transition: Table
    emission: Table = field(default_factory=dict)
    as_typed: bool = field(default=False, kw_only=True)
    normalize: InitVar[bool] = field(default=False, kw_only=True)  # not stored

    def __post_init__(self, normalize: bool) -> None:
        _copy_and_check(self, normalize)

    def __str__(self) -> str:
        return format_model(self)


def urns() -> HMM:
    """Return three urns of red and blue balls, in exact fractions.

    >>> urns().emission["3"]
    {'R': Fraction(3, 4), 'B': Fraction(1, 4)}
    """
    return HMM(
        start={"1": Fraction(1, 3), "2": Fraction(1, 3), "3": Fraction(1, 3)},
        transition={
            "1": {"1": Fraction("0.3"), "2": Fraction("0.6"), "3": Fraction("0.1")},
            "2": {"1": Fraction("0.5"), "2": Fraction("0.2"), "3": Fraction("0.3")},
            "3": {"1": Fraction("0.4"), "2": Fraction("0.1"), "3": Fraction("0.5")},
        },
        emission={
            "1": {"R": Fraction(1, 2), "B": Fraction(1, 2)},
            "2": {"R": Fraction(1, 3), "B": Fraction(2, 3)},
            "3": {"R": Fraction(3, 4), "B": Fraction(1, 4)},
        },
    )


def casino(fair_to_loaded: float = 0.05, loaded_to_fair: float = 0.1) -> HMM:
    """Return a casino that switches between a fair die, F, and a loaded one, L.

    >>> casino().transition
    {'F': {'F': 0.95, 'L': 0.05}, 'L': {'F': 0.1, 'L': 0.9}}
    """
    return HMM(
        start={"F": 0.5, "L": 0.5},
        transition={
            "F": {"F": 1 - fair_to_loaded, "L": fair_to_loaded},
            "L": {"F": loaded_to_fair, "L": 1 - loaded_to_fair},
        },
        emission={
            "F": dict.fromkeys("123456", 1 / 6),
            "L": {"1": 0.1, "2": 0.1, "3": 0.1, "4": 0.1, "5": 0.1, "6": 0.5},
        },
    )


# The dice -----------------------------------------------------------------------------


def roll(die: Die, rng: random.Random | None = None) -> Symbol:
    """Return one outcome of a die, using `rng` or else the random module.

    >>> rng = random.Random(1)
    >>> "".join(roll({"H": 0.75, "T": 0.25}, rng) for _ in range(12))
    'HTTHHHHTHHTH'
    """
    return next(_rolls(die, rng))


def _rolls(die: Die, rng: random.Random | None) -> Iterator[Symbol]:
    """Lay the probabilities end to end, and yield the outcome under a random point."""
    uniform = _checked_rng(rng)  # gives a number from 0 up to 1
    row = _checked_row(die, "die")
    _scale_rows([("die", row)], "Mend it, or divide by the total")
    outcomes = list(row)
    ends = list(accumulate(row.values()))
    while True:
        point = uniform() * ends[-1]  # floats may stop just short of 1
        yield outcomes[bisect(ends, point)]  # the first that ends beyond the point


def transit(model: HMM, state: State, rng: random.Random | None = None) -> State:
    """Return the state that comes after `state`, by rolling its transition row.

    >>> transit(casino(fair_to_loaded=1), "F")
    'L'
    """
    _check_state(model, state)
    return roll(model.transition[state], rng)


def sample(
    model: HMM, length: int, rng: random.Random | None = None, *, first: State = None
) -> tuple[list[State], list[Symbol]]:
    """Run the model from `first`, if given, and return (states, observations).

    >>> sample(casino(0.5, 0.1), 5, random.Random(1), first="F")
    (['F', 'L', 'L', 'L', 'L'], ['1', '6', '5', '6', '1'])
    """
    _check_can_sample(model, length, first)
    # Each row becomes an endless stream of rolls, so that it is added up only once.
    moves = {state: _rolls(row, rng) for state, row in model.transition.items()}
    moves[_BEGIN] = _rolls(model.start, rng) if first is None else iter([first])
    faces = {state: _rolls(die, rng) for state, die in model.emission.items()}

    states, observations = [], []
    state = _BEGIN
    for _ in range(length):
        state = next(moves[state])
        states.append(state)
        observations.append(next(faces[state]))
    return states, observations


# Which path? --------------------------------------------------------------------------


def viterbi(model: HMM, observations: Observations) -> tuple[list[State], float]:
    """Return the likeliest path, as a list of states, and log P(path, observations).

    This checks the observations, and `bare_viterbi` does the work. Costs one pass.

    >>> "".join(viterbi(casino(), "1524316666666")[0])
    'FFFFFFLLLLLLL'
    """
    seen = list(_checked_observations(model, observations))
    return bare_viterbi(model.start, model.transition, model.emission, seen)


def best_paths(
    model: HMM, observations: Observations, n: int
) -> list[tuple[list[State], float]]:
    """Return the n likeliest (path, log probability) pairs, or all that can happen.

    This is Viterbi keeping n paths per state, since a path that n others beat into
    some state is beaten by n at the end. The first pair is viterbi's. Costs about
    n passes, however many paths tie.

    >>> for path, log_p in best_paths(urns(), "RBR", 2):
    ...     print("".join(path), round(exp(log_p), 4))
    121 0.0167
    123 0.015
    """
    n = _checked_count(n, "n")

    def n_best(pairs: Iterable[tuple[Path, float]]) -> list[tuple[Path, float]]:
        return sorted(pairs, key=lambda pair: pair[1], reverse=True)[:n]

    arrivals = _arrivals(_departures(model))
    kept: dict[State, list[tuple[Path, float]]] = {_BEGIN: [((), 0.0)]}
    for emissions in _emissions(model, _checked_observations(model, observations)):
        new_kept = {}
        for state, log_emission in emissions.items():
            candidates = []
            for previous, log_transition in arrivals[state]:
                if previous in kept:
                    for path, score in kept[previous]:
                        candidates.append((path, score + log_transition))
            if candidates:
                new_kept[state] = [
                    ((path, state), log_emission + score)
                    for path, score in n_best(candidates)
                ]
        kept = new_kept

    # Gather the paths in the model's order, which settles ties as viterbi does.
    endings = (kept.get(state, []) for state in [_BEGIN, *model.transition])
    return [(_unwound(path), score) for path, score in n_best(chain(*endings))]


def _departures(model: HMM, logs: bool = True) -> Departures:
    """Return the ways out of each state, as {previous: {state: log_transition}}."""
    rows = {_BEGIN: model.start, **model.transition}
    return {previous: _nonzero(row, logs) for previous, row in rows.items()}


def _arrivals(departures: Departures) -> Arrivals:
    """Return the ways into each state, as {state: [(previous, log_transition)]}."""
    arrivals: Arrivals = {state: [] for state in departures}
    for previous, ways_out in departures.items():
        for state, log_transition in ways_out.items():
            arrivals[state].append((previous, log_transition))
    return arrivals


def _emissions(model: HMM, seen: Observations, logs: bool = True) -> Iterator[Column]:
    """Yield {state: log_emission} per observation, for the states that can give it."""
    dice = model.emission
    known = {None: _nonzero(dict.fromkeys(model.transition, 1), logs)}
    for observation in seen:
        if isinstance(observation, dict):
            emissions = _nonzero(observation, logs)
        elif observation in known:  # a symbol's logs are taken only once
            emissions = known[observation]
        else:
            chances = {
                state: p
                for state in model.transition
                if (p := dice[state].get(observation))
            }
            emissions = _nonzero(chances, logs)
            known[observation] = emissions
        yield emissions


def _nonzero(numbers: Mapping[State, Any], logs: bool = True) -> dict[State, float]:
    """Return the entries above zero: as logs, or for `trellis` as they are."""
    return {state: log(p) if logs else p for state, p in numbers.items() if p > 0}


def _unwound(path: Path) -> list[State]:
    """Return nested pairs as a list: (((), "1"), "2") becomes ["1", "2"]."""
    states = []
    while path:
        path, state = path
        states.append(state)
    return states[::-1]


def log_joint(model: HMM, states: Iterable[State], observations: Observations) -> float:
    """Return log P(states, observations) for any path: -inf if it cannot happen.

    Adds the logs of one transition and one emission per position.

    >>> round(exp(log_joint(urns(), "121", "RBR")), 4)  # 1/3*1/2 * .6*2/3 * .5*1/2
    0.0167
    """
    path = list(_ordered(states, "states"))
    seen = list(_checked_observations(model, observations))
    _check_lengths(path, seen, "states")

    score = 0.0
    row = model.start
    for position, (state, emissions) in enumerate(zip(path, _emissions(model, seen))):
        _check_state(model, state, f"at position {position}, ")
        log_transition = log(row[state]) if row.get(state) else -inf
        score = score + log_transition + emissions.get(state, -inf)
        row = model.transition[state]
    return score


# How likely? --------------------------------------------------------------------------


def forward(model: HMM, observations: Observations) -> list[Column]:
    """Return log P(the observations so far, and being in a state), per position.

    Each path into a state comes through just one previous state, so adding up the
    ways in counts every path once. This is Viterbi with a sum in place of the max,
    and costs one pass:

        new_score[state] = log_emission + log sum over previous of
                           exp(score[previous] + log_transition)

    >>> round(exp(forward(urns(), "RB")[1]["2"]), 4)  # (.6/6 + .2/9 + .1/4) * 2/3
    0.0981
    """
    steps = _emissions(model, _checked_observations(model, observations))
    table = _forward(_arrivals(_departures(model)), steps)
    return [_with_every_state(model, score, -inf) for score in table]


def _forward(arrivals: Arrivals, steps: Iterable[Column]) -> Iterator[Column]:
    """Yield forward's columns, leaving out the states that no path reaches."""
    score = {_BEGIN: 0.0}
    for emissions in steps:
        new_score = {}
        for state, log_emission in emissions.items():
            total = -inf
            for previous, log_transition in arrivals[state]:
                if previous in score:
                    total = _log_add(total, score[previous] + log_transition)
            if total > -inf:
                new_score[state] = log_emission + total
        score = new_score
        yield score


def _log_add(a: float, b: float) -> float:
    """Return log(exp(a) + exp(b)), even where both of those would be 0.0 as floats.

    Take out the larger as a factor, and what is left lies between 1 and 2:

        exp(-1000) + exp(-1001) = exp(-1000) * (1 + exp(-1)) = exp(-1000) * 1.368

    >>> round(_log_add(-1000, -1001), 3)  # -1000 + log(1.368)
    -999.687
    """
    if a == -inf:  # the log of 0: there is nothing to add to
        return b
    if a > b:
        return a + log1p(exp(b - a))  # log1p(x) is log(1 + x)
    return b + log1p(exp(a - b))


def _log_total(score: Column) -> float:
    """Return the log of a column's total, given its cells as logs."""
    return reduce(_log_add, score.values(), -inf)


def _with_every_state(model: HMM, column: Column, absent: float) -> Column:
    return {state: column.get(state, absent) for state in model.transition}


def log_likelihood(model: HMM, observations: Observations) -> float:
    """Return log P(observations), summed over all paths: -inf if there is none.

    Every path ends in some state, so this is the total of forward's last column.
    Costs one pass, and holds one column at a time.

    >>> round(exp(log_likelihood(urns(), "RBR")) * 518400)
    64001
    """
    steps = _emissions(model, _checked_observations(model, observations))
    last = {_BEGIN: 0.0}
    for score in _forward(_arrivals(_departures(model)), steps):
        last = score
    return _log_total(last)


def backward(model: HMM, observations: Observations) -> list[Column]:
    """Return log P(the observations still to come, given a state), per position.

    At the end nothing is to come, which is certain. Before that, every way on from
    `previous` is a move to some state, its emission, and then all that follows:

        new_score[previous] = log sum over state of
                              exp(log_transition + log_emission + score[state])

    This is forward in a mirror: from right to left, over the ways out. Costs one pass.

    >>> round(exp(backward(urns(), "RB")[0]["2"]), 4)  # .5/2 + .2*2/3 + .3/4
    0.4583
    """
    steps = list(_emissions(model, _checked_observations(model, observations)))
    every_state = [model.transition] * len(steps)
    return _backward(_departures(model), steps, wanted=every_state)


def _backward(
    departures: Departures, steps: list[Column], wanted: Sequence[Iterable[State]]
) -> list[Column]:
    """Return backward's columns, holding only the states in wanted[position].

    That is every state, or those that forward reached. Either way no needed score is
    missing: if forward reached `previous`, it also reached each state that `previous`
    leads to and that can give the next observation.
    """
    if not steps:
        return []
    score = dict.fromkeys(wanted[-1], 0.0)
    table = [score]
    for position in reversed(range(len(steps) - 1)):
        emissions = steps[position + 1]  # like `score`, this is one position ahead
        new_score = {}
        for previous in wanted[position]:
            total = -inf
            for state, log_transition in departures[previous].items():
                if state in emissions:
                    way_on = log_transition + emissions[state] + score[state]
                    total = _log_add(total, way_on)
            new_score[previous] = total
        score = new_score
        table.append(score)
    return table[::-1]


def posterior(model: HMM, observations: Observations) -> list[Column]:
    """Return P(state, given all the observations), per position.

    A path through a state is any way of getting there, joined to any way of going
    on. So forward times backward is the sum over all paths through that state. It
    costs two passes. With `before` as forward's column and `after` as backward's:

        posterior[state] = exp(before[state] + after[state]) / P(observations)

    >>> {urn: round(p, 4) for urn, p in posterior(urns(), "RBR")[0].items()}
    {'1': 0.3991, '2': 0.2017, '3': 0.3992}
    """
    seen = list(_checked_observations(model, observations))
    departures = _departures(model)
    steps = list(_emissions(model, seen))
    forwards = list(_forward(_arrivals(departures), steps))
    _check_possible(forwards, seen)
    backwards = _backward(departures, steps, wanted=forwards)

    table = []
    for before, after in zip(forwards, backwards):
        through = {state: before[state] + after[state] for state in before}
        log_p = _log_total(through)  # the same in every column, but for rounding
        shares = {state: exp(score - log_p) for state, score in through.items()}
        table.append(_with_every_state(model, shares, 0.0))
    return table


# Learning -----------------------------------------------------------------------------


def estimate(
    *runs: tuple[Iterable[State], Iterable[Symbol]],
    pseudocount: Number = 0,
    states: Iterable[State] = (),
    symbols: Iterable[Symbol] = (),
) -> HMM:
    """Return the model counted from (states, observations) tuples.

    Each cell is its count + pseudocount, as a share of its row; a row with no data
    is uniform. `states` and `symbols` declare ones that the data may lack. To count
    moves alone, pass the states as the observations too. Costs one step per
    observation, and one per cell of the three tables.

    >>> estimate(("FFFFFL", "131566")).transition
    {'F': {'F': 0.8, 'L': 0.2}, 'L': {'F': 0.5, 'L': 0.5}}
    """
    pseudocount = _checked_number(pseudocount, "pseudocount")
    states = _checked_names(states, "states")
    symbols = _checked_names(symbols, "symbols")

    moves: dict[State, Counter[State]] = defaultdict(Counter)
    faces: dict[State, Counter[Symbol]] = defaultdict(Counter)
    for number, run in enumerate(runs):
        previous = _BEGIN
        for state, symbol in _checked_run(run, f"run {number}"):
            moves[previous][state] += 1
            states.setdefault(state)
            if symbol is not None:
                faces[state][symbol] += 1
                symbols.setdefault(symbol)
            previous = state
    _check_some_data(moves and symbols)

    # A uniform die names every cell of a row, and stands in for a row with no data.
    any_state = dict.fromkeys(states, 1 / len(states))
    any_symbol = dict.fromkeys(symbols, 1 / len(symbols))
    return HMM(
        _divided(moves[_BEGIN], any_state, pseudocount),
        {state: _divided(moves[state], any_state, pseudocount) for state in states},
        {state: _divided(faces[state], any_symbol, pseudocount) for state in states},
    )


def _divided(counts: Die, old: Die, pseudocount: Number) -> Die:
    """Return count + pseudocount as shares, or `old` if all are 0. Its zeros stay."""
    tally = {key: counts[key] + pseudocount if p > 0 else 0 for key, p in old.items()}
    total = sum(tally.values())
    return {key: count / total for key, count in tally.items()} if total else old


def random_model(
    states: Iterable[State],
    symbols: Iterable[Symbol],
    rng: random.Random | None = None,
    *,
    stay: float | None = None,
) -> HMM:
    """Return a guess to train from, with every row drawn at random.

    For data with long runs, `stay` sets each state's chance of following itself.

    >>> random_model("AB", "xyz", random.Random(1), stay=0.75).transition
    {'A': {'A': 0.75, 'B': 0.25}, 'B': {'A': 0.25, 'B': 0.75}}
    """
    states = _checked_names(states, "states")
    symbols = _checked_names(symbols, "symbols")
    if not (states and symbols):
        raise ValueError("random_model needs at least one state and one symbol")
    if stay is not None and _checked_number(stay, "stay") > 1:
        raise ValueError(f"stay is {stay}, but must be from 0 to 1")
    uniform = _checked_rng(rng)

    def die(outcomes: Iterable[Symbol], total: float = 1) -> dict[Symbol, float]:
        weights = {outcome: 1 - uniform() for outcome in outcomes}  # never 0
        whole = sum(weights.values())
        return {outcome: total * (weights[outcome] / whole) for outcome in weights}

    transition = {state: die(states) for state in states}
    if stay is not None and len(states) > 1:
        for state, row in transition.items():
            others = [other for other in states if other != state]
            row[state] = stay
            row.update(die(others, total=1 - float(stay)))
    start = die(states)
    emission = {state: die(symbols) for state in states}
    return HMM(start, transition, emission)


def expected_counts(model: HMM, *sequences: Observations) -> tuple[Tables, float]:
    """Return how often each cell of the model was used, and the log-likelihood.

    The path is unknown, so count along every path, weighted by its share of
    P(observations). The paths that make one move at one position are any way of
    getting to `previous`, then that move and its emission, then any way of going on:

        share = exp(before[previous] + log_transition + log_emission + after[state])
                / P(observations)

    The counts are under "start", "transition" and "emission", added up over all the
    sequences. None and evidence count as moves, but as no symbol. Costs three passes.

    >>> counts, _ = expected_counts(casino(), "16")
    >>> round(counts["transition"]["F"]["L"] * 278)  # 1/480 out of 139/3600
    15
    """
    departures = _departures(model)
    arrivals = _arrivals(departures)

    # Every count begins at 0. Starting in a state is counted as a move from _BEGIN.
    rows = {_BEGIN: model.start, **model.transition}
    moves = {previous: dict.fromkeys(row, 0.0) for previous, row in rows.items()}
    faces = {state: dict.fromkeys(die, 0.0) for state, die in model.emission.items()}
    total_log_p = 0.0

    for number, sequence in enumerate(sequences):
        name = f"sequence {number}: "
        seen = list(_checked_observations(model, sequence, name))
        steps = list(_emissions(model, seen))

        # A move leaves from forward's column before it, and arrives in backward's.
        forwards = list(_forward(arrivals, steps))
        _check_possible(forwards, seen, name)
        befores = [{_BEGIN: 0.0}, *forwards]
        afters = _backward(departures, steps, wanted=forwards)
        log_p = _log_total(befores[-1])
        total_log_p += log_p

        # Count each move by its share. The shares into a state add up to its
        # posterior, which is the count for the symbol that it emits there.
        for observation, before, emissions, after in zip(seen, befores, steps, afters):
            is_symbol = observation is not None and not isinstance(observation, dict)
            for state in after:  # the states that forward reached
                onward = emissions[state] + after[state]
                total = 0.0
                for previous, log_transition in arrivals[state]:
                    if previous in before:
                        share = exp(before[previous] + log_transition + onward - log_p)
                        moves[previous][state] += share
                        total += share
                if is_symbol:
                    faces[state][observation] += total

    start = moves.pop(_BEGIN)
    return {"start": start, "transition": moves, "emission": faces}, total_log_p


def baum_welch(
    model: HMM,
    *sequences: Observations,
    tolerance: float = 1e-6,
    fixed: Iterable[str] = (),
    pseudocount: Number = 0,
) -> Iterator[tuple[HMM, float]]:
    """Yield (model, its log-likelihood): the given model, then one pair per update.

    Count, divide, repeat: `estimate`, with expected counts in place of known ones.
    Zeros stay zero, a row with no data stays as it was, and `fixed` names tables to
    hold. The likelihood climbs to a local best, though it can fall on the first update
    of `as_typed` rows, or with a pseudocount, which goes on each cell that is not zero.

    An update costs three passes. Training ends when two log-likelihood changes in a row
    are under `tolerance`, the second no larger, and no probability has just moved by as
    much. A plateau can still pass for a top, and more often with a loose tolerance.

    Twins are two states that had the same die in the guess, and whose posteriors are
    in one proportion at every position. Their symbol counts are in that proportion
    too, so without a pseudocount each update gives them the same die again. Training
    that ends with twins is refused, as "stalled".

    >>> *_, (trained, log_p) = baum_welch(casino(), "123451234566666666")  # last pair
    >>> round(trained.emission["L"]["6"], 2)
    1.0
    """
    tolerance = _checked_number(tolerance, "tolerance")
    pseudocount = _checked_number(pseudocount, "pseudocount")
    held = _checked_fixed(model, fixed)
    data = [
        list(_ordered(sequence, f"sequence {number}"))
        for number, sequence in enumerate(sequences)
    ]
    _check_some_data(any(data))

    def divided(counts: Table, old: Table) -> Table:
        return {key: _divided(counts[key], old[key], pseudocount) for key in old}

    guess = model
    last_model = model
    last_log_p = -inf
    last_change = inf
    while True:
        counts, log_p = expected_counts(model, *data)
        yield model, log_p

        change = abs(log_p - last_log_p)
        levelling_off = change <= last_change < tolerance
        if levelling_off and _settled(last_model, model, tolerance):
            break
        last_model, last_log_p, last_change = model, log_p, change

        tables: Tables = {
            "start": _divided(counts["start"], model.start, pseudocount),
            "transition": divided(counts["transition"], model.transition),
            "emission": divided(counts["emission"], model.emission),
        }
        model = replace(model, **(tables | held))

    if "emission" not in held and (groups := _grouped_by_die(guess, data)):
        posteriors = [column for seen in data for column in posterior(model, seen)]
        for states in groups:
            _check_no_twins(states, posteriors)


def _settled(old: HMM, new: HMM, tolerance: float) -> bool:
    """Return whether every probability has moved by less than `tolerance`."""
    old_rows = [old.start, *old.transition.values(), *old.emission.values()]
    new_rows = [new.start, *new.transition.values(), *new.emission.values()]
    return all(
        -tolerance < new_row[outcome] - p < tolerance
        for old_row, new_row in zip(old_rows, new_rows)
        for outcome, p in old_row.items()
    )


# Tables by hand -----------------------------------------------------------------------


def trellis(
    model: HMM, observations: Observations, combine: Combine = max
) -> list[dict[State, Number]]:
    """Return a column of plain products per position, refusing float underflow.

    This is the same loop without logs, as one fills it in by hand, in one pass. `max`
    gives the Viterbi table and `sum` the forward table. Fractions stay exact:

        new_score[state] = emission * combine over previous of
                           (score[previous] * transition)

    >>> print(sum(trellis(urns(), "RBR", sum)[-1].values()))
    64001/518400
    """
    arrivals = _arrivals(_departures(model, logs=False))
    seen = _checked_observations(model, observations)
    zero: Any = 0 * sum(model.start.values())  # in the model's own number type

    score: Column = {_BEGIN: 1}
    table: list[Any] = []
    for position, emissions in enumerate(_emissions(model, seen, logs=False)):
        new_score = {}
        for state, emission in emissions.items():
            candidates = []
            for previous, transition in arrivals[state]:
                if previous in score:
                    candidates.append(score[previous] * transition)
            if candidates:
                arriving = combine(candidates)
                new_score[state] = emission * arriving
                _check_in_range([arriving, new_score[state]], state, position)
        score = new_score
        table.append(_with_every_state(model, score, zero))
    return table


def format_trellis(
    model: HMM,
    observations: Observations,
    combine: Combine = max,
    *,
    digits: int | None = None,
) -> str:
    """Return the trellis as text, with numbers as in `format_table`.

    With `max`, brackets name the best previous state, or all that tie for it, and
    stars mark the path that `viterbi` returns.

    >>> print(format_trellis(urns(), "RBR"))
       R      B           R
    1  1/6 *  1/20 (3)    1/60 (2) *
    2  1/9    1/15 (1) *  1/100 (1)
    3  1/4    1/32 (3)    3/200 (2)
    """
    seen = list(_checked_observations(model, observations))
    table = trellis(model, seen, combine)
    texts = [
        {state: _as_text(p, digits) for state, p in column.items()} for column in table
    ]
    if combine is max:
        arrivals = _arrivals(_departures(model, logs=False))
        for last, column, text in zip(table, table[1:], texts[1:]):
            for state in column:
                if column[state] > 0:
                    text[state] += f" ({_winners(last, arrivals[state])})"
        if table and any(table[-1].values()):  # some path is possible
            for state, text in zip(viterbi(model, seen)[0], texts):
                text[state] += " *"
    return format_table(texts, seen)


def _winners(score: Mapping[State, Number], ways: list[tuple[State, float]]) -> str:
    """Name each previous state that ties for best, allowing floats their rounding."""
    candidates = {previous: score.get(previous, 0) * p for previous, p in ways}
    best = max(candidates.values())
    return ",".join(
        str(previous)
        for previous, p in candidates.items()
        if p == best or (isinstance(p, float) and isclose(p, best))
    )


def format_table(
    table: Iterable[Cells], observations: Observations, *, digits: int | None = None
) -> str:
    """Return a list of columns as text, each column under its observation.

    Numbers are rounded as by hand, half up, to `digits` significant digits. Without
    it, floats show four and Fractions stay exact. An entry left out shows as 0.

    >>> print(format_table(posterior(urns(), "RBR"), "RBR", digits=2))
       R    B     R
    1  0.4  0.35  0.39
    2  0.2  0.43  0.23
    3  0.4  0.22  0.37
    """
    columns = [_checked_dict(column, "a column") for column in _ordered(table, "table")]
    seen = list(_ordered(observations))
    _check_lengths(columns, seen, "columns")

    heads = [str(each) if _hashable(each) else "evidence" for each in seen]
    states = dict.fromkeys(state for column in columns for state in column)
    rows = [["", *heads]]
    for state in states:
        cells = [_as_text(column.get(state, 0), digits) for column in columns]
        rows.append([str(state), *cells])

    widths = [max(map(len, texts)) for texts in zip(*rows)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines)


def format_model(model: HMM, *, digits: int | None = None) -> str:
    """Return the three tables side by side, with numbers as in `format_table`.

    Each state has a row: its chance of being first, where it goes, and what it emits.

    >>> print(urns())  # the same as print(format_model(urns()))
       start  to 1  to 2  to 3  emits R  emits B
    1  1/3    3/10  3/5   1/10  1/2      1/2
    2  1/3    1/2   1/5   3/10  1/3      2/3
    3  1/3    2/5   1/10  1/2   3/4      1/4
    """
    states = model.transition
    symbols = dict.fromkeys(chain(*model.emission.values()))
    parts = [("to", model.transition, states), ("emits", model.emission, symbols)]

    heads = ["start"]
    columns = [{state: model.start.get(state, 0) for state in states}]
    for word, table, outcomes in parts:
        for outcome in outcomes:
            heads.append(f"{word} {outcome}")
            columns.append({state: table[state].get(outcome, 0) for state in states})
    return format_table(columns, heads, digits=digits)


def _as_text(cell: Number | str, digits: int | None) -> str:
    """Return a cell as `format_table` shows it."""
    if isinstance(cell, str) or (isinstance(cell, (int, Fraction)) and digits is None):
        return str(cell)

    digits = 4 if digits is None else _checked_count(digits, "digits", least=1)
    by_hand = Context(prec=digits, rounding=ROUND_HALF_UP)
    if isinstance(cell, Fraction):
        rounded = by_hand.divide(cell.numerator, cell.denominator)
    else:  # drop a float's noise first, or 0.35 * 0.5 would round down
        rounded = by_hand.create_decimal(f"{cell:.{max(digits, 12)}g}")

    text = f"{float(rounded):.{digits}g}"
    return text if Decimal(text) == rounded else f"{rounded:g}"  # beyond a float


# Checks -------------------------------------------------------------------------------
# The subject ends above. What follows turns bad input into errors that name the cause.

_NOISE = 1e-9  # how far float arithmetic alone may move a total of 1

_THREE_READINGS = """Which is it?
  A slip: look for a typo, a missing entry or a transposed table.
  Rounded numbers or counts: HMM(..., normalize=True) divides each row by its total.
  A book's numbers: HMM(..., as_typed=True) uses them as printed, but cannot sample, \
and no path passes through a silent state, one that emits nothing."""


def _copy_and_check(model: HMM, normalize: bool) -> None:
    """Swap a new model's tables for checked copies."""
    start = _checked_row(model.start, "start")
    transition = _checked_dict(model.transition, "transition")
    emission = _checked_dict(model.emission, "emission")

    # Copy each row, and list it with the name that a message would call it by.
    # A state or symbol is checked only in the first row that has it.
    rows = [("start", start)]
    known: set[State | Symbol] = set()
    for label, table in [("transition", transition), ("emission", emission)]:
        for state, row in table.items():
            name = f"{label}[{state!r}]"
            table[state] = _checked_row(row, name)
            rows.append((name, table[state]))
            known |= _checked_keys({state, *row} - known, name)

    _check_no_row_is_missing(start, transition, emission)
    if not model.as_typed:
        _check_not_transposed(transition)

    if normalize:
        _scale_rows(rows, "normalize cannot divide by that", normalize=True)
    elif not model.as_typed:
        _scale_rows(rows, _THREE_READINGS)

    # The fields are frozen, so the copies cannot simply be assigned to them.
    vars(model).update(start=start, transition=transition, emission=emission)


def _checked_dict(table: object, name: str) -> dict[State, Any]:
    if not isinstance(table, (dict, Mapping)):  # dict is the quicker to test for
        raise TypeError(f"{name} must be a dict, not {table!r:.60}")
    return dict(table)


def _checked_row(row: object, name: str) -> dict[State, Any]:
    copy = _checked_dict(row, name)
    default = getattr(row, "default_factory", None)
    if default and default():
        advice = "write the entries out, or pass evidence"
        raise ValueError(f"{name}: a defaultdict's default is not read; {advice}")
    for key, p in copy.items():
        if not (type(p) is float and 0.0 <= p < inf):  # most need no closer look
            copy[key] = _checked_number(p, f"{name}[{key!r}]")
    return copy


def _checked_number(p: Any, name: str) -> Any:
    """Return p as an int, float or Fraction, provided it is finite and 0 or more."""
    if type(p) in (int, float, Fraction):
        number = p
    elif isinstance(p, (Real, Decimal)):  # Real takes in NumPy's floats and ints
        number = int(p) if isinstance(p, Integral) else float(p)
    else:
        raise TypeError(f"{name} is {p!r:.60}, not a number")
    if not 0 <= number <= float_info.max:  # NaN fails this too
        raise ValueError(f"{name} is {p}, but must be finite and 0 or more")
    if number < float_info.min and p != float(p):  # log would misread it
        raise ValueError(f"{name} is too small for a float to hold")
    return number


def _checked_keys(keys: set[Symbol], name: str) -> set[Symbol]:
    """Return the states and symbols that a row names, provided none is None or NaN."""
    if None in keys:
        raise ValueError(f"{name}: None is no state or symbol")
    _check_each_name(keys, name)
    return keys


def _check_no_row_is_missing(start: Die, transition: Table, emission: Table) -> None:
    named = chain(start, *transition.values(), emission, transition)
    for state in dict.fromkeys(named):
        if state not in transition:
            raise ValueError(f"transition has no row for state {state!r}")
        if emission and state not in emission:
            raise ValueError(f"emission has no row for state {state!r}")


def _check_not_transposed(transition: Mapping[State, Row]) -> None:
    """Refuse a table whose columns sum to 1, or to 100, far better than its rows do."""
    row_totals = [sum(row.values()) for row in transition.values()]
    if _worst_miss(row_totals, 1) <= _NOISE:
        return

    column_totals: dict[State, float] = dict.fromkeys(transition, 0)
    for row in transition.values():
        for state, p in row.items():
            column_totals[state] += p

    for whole in (1, 100):  # probabilities, or percentages
        row_miss = _worst_miss(row_totals, whole)
        column_miss = _worst_miss(column_totals.values(), whole)
        if row_miss > 10 * column_miss and row_miss > _NOISE * whole:
            raise ValueError(
                "transition is transposed, to judge by its sums: the columns come far "
                f"closer to {whole} than the rows do. "
                "Give transition[previous][state]. "
                'From pandas, use to_dict("index") if each row of the frame holds the '
                "moves out of one state, and to_dict() if each column does. "
                "If it is the right way round, divide each row by its total first"
            )


def _worst_miss(totals: Iterable[float], whole: int) -> float:
    return max([abs(total - whole) for total in totals], default=0)


def _scale_rows(
    rows: list[tuple[str, Row]], advice: str, normalize: bool = False
) -> None:
    """Divide each named row by its total, which must round to 1 unless `normalize`."""
    misses = []
    for name, row in rows:
        total = sum(row.values())
        if abs(total - 1) <= _NOISE:  # dividing would leave noise of its own
            continue
        acceptable = (0 < total < inf) if normalize else (round(total, 5) == 1)
        if acceptable:
            for outcome, p in row.items():
                row[outcome] = p / total
        else:
            misses.append((float(total), name))
    if misses:
        raise ValueError(f"{_bad_totals(misses)}. {advice}")


def _bad_totals(misses: list[tuple[float, str]]) -> str:
    """Name both extremes, so that a row that is only rounded cannot hide a slip."""
    texts = [f"{name} sums to {total:.7g}" for total, name in sorted(misses)]
    if len(texts) == 1:
        return f"{texts[0]}, not 1"
    return (
        f"{texts[0]}, not 1, and {texts[-1]}: "
        f"the lowest and the highest of {len(texts)} such rows"
    )


def _checked_observations(
    model: HMM, observations: Observations, sequence: str = ""
) -> Iterator[Symbol]:
    """Yield each symbol, None or evidence. In training, `sequence` says which it is."""
    dice = model.emission.values()
    known = {None}
    ordered = _ordered(observations, f"{sequence}observations")
    for position, observation in enumerate(ordered):
        try:
            listed = observation in known or any(observation in die for die in dice)
        except TypeError:  # it cannot be a key
            listed = False

        if listed:
            known.add(observation)
            yield observation
        elif isinstance(observation, Mapping):
            where = f"{sequence}at position {position}, "
            for state in observation:
                _check_state(model, state, where)
            yield _checked_row(observation, f"{where}evidence")
        else:
            raise _unknown_symbol(model, observation, position, sequence)


def _unknown_symbol(
    model: HMM, symbol: Symbol, position: int, sequence: str
) -> Exception:
    some = list(dict.fromkeys(chain(*model.emission.values())))[:8]
    hint = f"known ones include {some}" if some else "emission is empty"
    message = (
        f"{sequence}unknown symbol {symbol!r:.60} at position {position}; "
        f"{hint}. If nothing was observed there, pass None; if the symbol "
        "is new, it needs a place in the model"
    )
    if sequence:
        message += (
            ". If that item is a whole sequence, write *sequences; "
            "if it is one step, pass its symbol alone"
        )
    return ValueError(message) if _hashable(symbol) else TypeError(message)


def _ordered(items: Any, name: str = "observations") -> Any:
    """Refuse a set or a table, and give a vector's items as Python's own."""
    if type(items) in (list, tuple, str, range):  # most need no closer look
        return items

    if hasattr(items, "ndim"):  # ask this first: a Dask Series has `columns` too
        is_table = items.ndim > 1
    else:  # the tables of polars and Arrow have no ndim
        is_table = hasattr(type(items), "columns")

    if isinstance(items, Set):
        advice = "pass a list, in the order you mean"
    elif isinstance(items, Mapping) or is_table:
        advice = (
            "of a table, pass the one column or row that holds the sequence. "
            "To train on several sequences, pass each as an argument of its own"
        )
    elif hasattr(items, "tolist"):
        return items.tolist()
    elif hasattr(items, "to_pylist"):  # the same, for an Arrow column
        return items.to_pylist()
    else:
        return items
    raise TypeError(
        f"{name} must be a flat, ordered sequence, "
        f"not this {type(items).__name__}; {advice}"
    )


def _hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _check_possible(table: list[Column], seen: list[Symbol], name: str = "") -> None:
    if not all(table):  # forward leaves a column empty where no path reaches
        at = table.index({})
        raise ValueError(f"{name}no path can produce {seen[at]!r:.60} at position {at}")


def _checked_count(count: object, name: str, least: int = 0) -> int:
    if not isinstance(count, Integral):
        raise TypeError(f"{name} must be an int, not {count!r:.60}")
    if int(count) < least:
        raise ValueError(f"{name} must be {least} or more, not {count}")
    return int(count)


def _check_state(model: HMM, state: State, where: str = "") -> None:
    if not _hashable(state) or state not in model.transition:
        known = f"known ones include {list(model.transition)[:8]}"
        raise ValueError(f"{where}unknown state {state!r}; {known}")


def _check_lengths(items: Sized, seen: Sized, name: str) -> None:
    if len(items) != len(seen):
        raise ValueError(f"{len(items)} {name} but {len(seen)} observations")


def _checked_rng(rng: random.Random | None) -> Callable[[], float]:
    if rng is not None and not hasattr(rng, "random"):
        raise TypeError(f"rng must be a random.Random(seed), not {rng!r}")
    return (rng or random).random


def _check_can_sample(model: HMM, length: int, first: State) -> None:
    _checked_count(length, "length")
    if first is not None:
        _check_state(model, first)
    if not model.emission:
        raise ValueError("sample needs an emission table; transit gives states alone")
    if model.as_typed:
        replace(model, as_typed=False)  # names any row that does not sum to 1


def _check_in_range(products: list[float], state: State, position: int) -> None:
    for p in products:
        if isinstance(p, float) and not float_info.min <= p < inf:
            fault = "overflows" if p == inf else "underflows"
            where = f"state {state!r} {fault} at position {position}"
            raise ValueError(f"{where}: use viterbi or forward, which work in logs")


def _checked_run(run: object, name: str) -> Iterator[tuple[State, Symbol]]:
    """Yield the (state, symbol) pairs of one run given to `estimate`."""
    if not isinstance(run, tuple) or len(run) != 2:
        raise TypeError(
            f"{name} is not a (states, observations) tuple: {run!r:.60}. Which is it?\n"
            "  One run as two sequences: estimate((states, observations)).\n"
            "  One run as (state, symbol) pairs, state first: "
            "estimate(tuple(zip(*pairs))).\n"
            "  Several runs, each already a (states, observations) tuple: "
            "estimate(*runs)."
        )
    path = list(_ordered(run[0], f"the states of {name}"))
    seen = list(_ordered(run[1], f"the observations of {name}"))
    _check_lengths(path, seen, f"states in {name}")
    for position, (state, symbol) in enumerate(zip(path, seen)):
        names = [state] if symbol is None else [state, symbol]
        _check_each_name(names, f"{name}, position {position}")
        yield state, symbol


def _checked_names(names: Iterable[Symbol], where: str) -> dict[Symbol, None]:
    """Return the states or symbols that an argument declares, once each."""
    if isinstance(names, Integral):
        advice = f"to number them from 0, pass range({names})"
        raise TypeError(f"{where} takes names, not a count; {advice}")
    if not isinstance(names, (Set, Mapping)):  # names, unlike a path, need no order
        names = _ordered(names, where)
    listed = list(names)
    if isinstance(names, (set, frozenset)):  # its order may change from run to run
        listed.sort(key=repr)
    _check_each_name(listed, where)
    return dict.fromkeys(listed)


def _check_each_name(names: Iterable[Symbol], where: str) -> None:
    """Refuse what cannot name a state or symbol. NaN would be a new key every time."""
    for name in names:
        if name is None or not _hashable(name):
            raise TypeError(f"{where}: {name!r:.60} is not one state or symbol")
        for part in name if isinstance(name, tuple) else [name]:
            if str(part == part) != "True":  # NaN says False, and pandas' NA says NA
                raise ValueError(
                    f"{where}: found {name}; None marks a missing symbol "
                    "in the observations, but a state cannot be missing"
                )


def _check_some_data(data: object) -> None:
    if not data:
        raise ValueError("nothing to train on: there are no observations")


def _checked_fixed(model: HMM, fixed: Iterable[str]) -> Tables:
    """Return the tables that `fixed` names."""
    held = {}
    for name in [fixed] if isinstance(fixed, str) else fixed:
        if name not in ("start", "transition", "emission"):
            raise ValueError(f"fixed takes start, transition or emission, not {name!r}")
        held[name] = getattr(model, name)
    return held


def _grouped_by_die(guess: HMM, data: list[list[Symbol]]) -> list[list[State]]:
    """Return the groups of two or more states whose dice agree on the data."""
    symbols = set(filter(_hashable, chain(*data)))

    # File each die under the symbols that it can give, which equal dice have in common.
    files: dict[frozenset[Symbol], list[State]] = defaultdict(list)
    for state, die in guess.emission.items():
        faces = frozenset(filter(die.get, die.keys() & symbols))  # without its zeros
        if len(faces) > 1:  # with fewer, the die has no choice to learn
            files[faces].append(state)

    groups = []
    for faces, states in files.items():
        groups += _alike_on(faces, states, guess.emission)
    return groups


def _alike_on(
    faces: Set[Symbol], states: list[State], dice: Table
) -> list[list[State]]:
    """Return the groups of two or more of these states whose dice agree on `faces`."""
    groups: list[tuple[list[Number], list[State]]] = []
    for state in states:
        die = dice[state]
        chances = [die[symbol] for symbol in faces]
        for group_chances, members in groups:
            if all(map(isclose, chances, group_chances)):
                members.append(state)
                break
        else:
            groups.append((chances, [state]))
    return [members for _, members in groups if len(members) > 1]


def _check_no_twins(states: list[State], posteriors: list[Column]) -> None:
    """Refuse two visited states that spread their visits over the positions alike."""
    # File each state under the positions that it visits, which twins have in common.
    spreads: dict[tuple[int, ...], dict[State, list[float]]] = defaultdict(dict)
    for state in states:
        visits = [column[state] for column in posteriors]
        positions = tuple(position for position, p in enumerate(visits) if p > 0)
        if positions:
            total = sum(visits)
            spreads[positions][state] = [visits[at] / total for at in positions]

    close = partial(isclose, rel_tol=1e-6)
    for spread in spreads.values():
        for a, b in combinations(spread, 2):
            if all(map(close, spread[a], spread[b])):
                raise ValueError(
                    f"training has stalled: {a!r} and {b!r} are twins, which the data "
                    "cannot part. Start from dice that differ, such as a random_model's"
                )


# The demo -----------------------------------------------------------------------------


def _main() -> None:
    parser = argparse.ArgumentParser(description="Show a demo, or decode casino rolls.")
    parser.add_argument("rolls", nargs="*", help="faces 1-6, to label Fair or Loaded")
    parser.add_argument("--seed", type=int, metavar="N", help="repeat a demo run")
    options = parser.parse_args()
    if not options.rolls:
        _demo(random.randrange(10_000) if options.seed is None else options.seed)
        return

    rolls = [c for c in "".join(options.rolls) if not (c.isspace() or c in ",;")]
    if not rolls:
        parser.error("no rolls given")
    try:
        _print_game({"rolls": rolls, "inferred": viterbi(casino(), rolls)[0]})
    except ValueError as error:
        parser.error(str(error).split(". ")[0])  # the rest is advice for programs


def _demo(seed: int) -> None:
    path, log_p = viterbi(urns(), "RBR")
    print("Three urns gave red, blue, red. The Viterbi table, best path starred:\n")
    print(format_trellis(urns(), "RBR"), end="\n\n")
    print(("".join(path), round(exp(log_p), 4)))

    print(f"\nA casino's fair (F) and loaded (L) dice, with --seed {seed}:\n")
    rng = random.Random(seed)
    hidden, rolls = sample(casino(), 300, rng, first="F")
    inferred, _ = viterbi(casino(), rolls)
    _print_game({"rolls": rolls, "hidden": hidden, "inferred": inferred})
    agree = sum(a == b for a, b in zip(hidden, inferred))
    print(f"{agree} of 300 agree. Even the likeliest path misses brief switches.")

    model = replace(casino(0.1, 0.2), start={"F": 1})
    hidden, rolls = sample(model, 10_000, rng)
    counted = estimate((hidden, rolls), states="FL", symbols="123456")
    print("\nAnother casino, which is fair 2/3 of the time:\n")
    print(format_model(model, digits=3))
    print(f"\nCounted from 10,000 steps, {hidden.count('F') / len(hidden):.1%} fair:\n")
    print(format_model(counted, digits=3))


def _print_game(lines: dict[str, list[str]]) -> None:
    loaded = [column["L"] for column in posterior(casino(), lines["rolls"])]
    lines = lines | {"P(loaded)": [str(min(9, int(10 * p))) for p in loaded]}
    for at in range(0, len(loaded), 60):
        for label, line in lines.items():
            print(label.ljust(10) + "".join(line[at : at + 60]))
        print()
    print("P(loaded) is in whole tenths: 0 is under 10%, and 9 is 90% or more.")


if __name__ == "__main__":
    _main()
