# SPDX-License-Identifier: MIT
"""Discrete hidden Markov models, written to be read.

A hidden Markov model is a set of dice, one for each state. At every step the
current state's die gives a symbol, and a second roll picks the next state. You
see the symbols, but not the states. Which urns gave red, blue, red?

>>> path, log_p = viterbi(urns(), "RBR")
>>> "".join(path), round(exp(log_p), 4)
('121', 0.0167)

The model       HMM, and two worked examples: urns, casino
The dice        roll, transit, sample
Which path?     viterbi, best_paths, log_joint
How likely?     forward, log_likelihood, backward, posterior
Learning        estimate, expected_counts, baum_welch
Tables by hand  trellis, format_trellis, format_table

A state or symbol is any hashable value but None. An observation is a symbol,
None for "not observed", or evidence: {state: P(what was seen, given state)}.
Logarithms are natural, and positions count from 0. In the costs, a "pass"
visits each state and each possible transition at most once per observation.
"""

import argparse
import random
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from itertools import accumulate, chain
from math import exp, inf, isclose, log, log1p
from numbers import Integral, Real
from sys import float_info
from typing import Any, TypeAlias

__all__ = [
    "HMM", "urns", "casino", "roll", "transit", "sample",
    "viterbi", "best_paths", "log_joint",
    "forward", "log_likelihood", "backward", "posterior",
    "estimate", "expected_counts", "baum_welch",
    "trellis", "format_trellis", "format_table",
]  # fmt: skip

State: TypeAlias = Any
Die: TypeAlias = Mapping[Any, float | Fraction]  # the probability of each outcome
Column: TypeAlias = dict[State, float]  # a number per state, at one position


# The model ----------------------------------------------------------------------------


@dataclass(frozen=True)
class HMM:
    """A hidden Markov model as three plain dicts. An entry left out is zero.

        start[state]                 P(state emits the first symbol)
        transition[previous][state]  P(state comes next, given previous)
        emission[state][symbol]      P(symbol, given state)

    Each row must sum to 1, and a rounded one, such as 0.33 three times, is scaled
    to do so. With `as_typed`, rows stand as they are, whatever their sums.
    `emission` may be left out if no observation is a symbol. The dicts are copied
    and checked once: to change a model, build a new one.

    >>> HMM({"a": 0.499, "b": 0.499}, {"a": {"b": 1}, "b": {"a": 1}}).start
    {'a': 0.5, 'b': 0.5}
    """

    start: Die
    transition: Mapping[State, Die]
    emission: Mapping[State, Die] = field(default_factory=dict)
    as_typed: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        _copy_and_check(self)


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


def roll(die: Die, rng: random.Random | None = None) -> Any:
    """Return one outcome of a die, using `rng` or else the random module.

    Lay the probabilities end to end, and see in which one a random point falls.

    >>> rng = random.Random(1)
    >>> "".join(roll({"H": 0.75, "T": 0.25}, rng) for _ in range(12))
    'HTTHHHHTHHTH'
    """
    _check_rng(rng)
    ends = list(accumulate(_checked_die(die, "die").values()))
    point = (rng or random).random() * ends[-1]  # floats may stop just short of 1
    return next(outcome for outcome, end in zip(die, ends) if point < end)


def transit(model: HMM, state: State, rng: random.Random | None = None) -> State:
    """Return the state that comes after `state`, by rolling its transition row.

    >>> transit(casino(fair_to_loaded=1), "F")
    'L'
    """
    _check_state(model, state)
    return roll(model.transition[state], rng)


def sample(
    model: HMM, length: int, rng: random.Random | None = None, *, first: State = None
) -> tuple[list[State], list[Any]]:
    """Run the model from `first`, if given, and return (states, observations).

    >>> sample(casino(0.5, 0.1), 5, random.Random(1), first="F")
    (['F', 'L', 'L', 'L', 'L'], ['1', '6', '5', '6', '1'])
    """
    _check_can_sample(model, length, first)
    states: list[State] = []
    observations = []
    for _ in range(length):
        if states:
            state = transit(model, states[-1], rng)
        else:
            state = roll(model.start, rng) if first is None else first
        states.append(state)
        observations.append(roll(model.emission[state], rng))
    return states, observations


# Which path? --------------------------------------------------------------------------

# BEGIN viterbi: this block needs nothing else in the module, so it can be copied out.


def viterbi(model: HMM, observations: Iterable[Any]) -> tuple[list[State], float]:
    """Return the likeliest path of states, and log P(that path, observations).

    What follows a state does not depend on how it was reached, so of all the ways
    into it only the best can go on to win. Keep one path and its score per state:

        new_score[state] = log_emission + max over previous of
                           (score[previous] + log_transition)

    `emitters` are the states that can give an observation, and `arrivals` the ways
    into each. Every path begins at a silent state, None, which emits nothing and
    moves by `start`. A state that no path reaches is left out of `score`. Scores
    are logs, since plain products soon reach 0.0. Ties go to the state listed
    first in `transition`. Costs one pass.

    >>> weather = HMM(
    ...     start={"sun": 1},
    ...     transition={"sun": {"sun": 0.8, "rain": 0.2}, "rain": {"sun": 1}},
    ...     emission={"sun": {"hat": 0.9, "coat": 0.1}, "rain": {"coat": 1}},
    ... )
    >>> path, log_p = viterbi(weather, ["hat", "coat", "hat"])
    >>> path, round(log_p, 2)  # the log of 0.9 * 0.2 * 0.9
    (['sun', 'rain', 'sun'], -1.82)
    """
    seen = list(_ordered(observations))
    arrivals, emissions = _arrivals(model), list(_emissions(model, seen))
    score: Column = {None: 0.0}
    path: dict[State, Any] = {None: ()}
    for position, emitters in enumerate(emissions):
        new_score, new_path = {}, {}
        for state, log_emission in emitters.items():
            best = -inf
            for previous, log_transition in arrivals[state]:
                if previous in score:
                    candidate = score[previous] + log_transition
                    if candidate > best:
                        best, winner = candidate, previous
            if best > -inf:
                new_score[state] = log_emission + best
                new_path[state] = (path[winner], state)  # a pair: nothing is copied
        if not new_score:
            raise _impossible(seen, position)
        score, path = new_score, new_path
    last = max(score, key=lambda state: score[state])
    return _unwound(path[last]), score[last]


def _unwound(path: Any) -> list[State]:
    """Turn nested pairs, such as (((), "sun"), "rain"), into ["sun", "rain"]."""
    states = []
    while path:
        path, state = path
        states.append(state)
    return states[::-1]


def _arrivals(model: HMM, logs: bool = True) -> dict[State, list[tuple[State, float]]]:
    """Return each state's possible ways in, as (previous, log_transition) pairs.

    Here and in `_emissions`, logs=False gives the plain probabilities instead.
    """
    arrivals: dict[State, Any] = {state: [] for state in model.transition}
    for previous, row in {None: model.start, **model.transition}.items():
        for state, p in row.items():
            if state not in arrivals:
                raise ValueError(f"transition has no row for state {state!r}")
            if p > 0:
                arrivals[state].append((previous, log(p) if logs else p))
    return arrivals


def _emissions(model: HMM, seen: Iterable[Any], logs: bool = True) -> Iterator[Column]:
    """Yield each observation's emitters: {state that can give it: log_emission}."""

    def emitters(chances: dict[State, Any]) -> Column:
        return {state: log(p) if logs else p for state, p in chances.items() if p > 0}

    known = {None: emitters(dict.fromkeys(model.transition, 1))}  # None fits them all
    rank = {state: number for number, state in enumerate(model.transition)}
    for position, observation in enumerate(_ordered(seen)):
        if not _hashable(observation):
            yield emitters(_evidence_chances(rank, observation, position))
        else:
            if observation not in known:
                chances = _symbol_chances(model, observation, position)
                known[observation] = emitters(chances)
            yield known[observation]


def _symbol_chances(model: HMM, symbol: Any, position: int) -> dict[State, Any]:
    dice = model.emission
    if dice.keys() != model.transition.keys():
        rows = f"emission rows for {list(model.transition)[:8]}, not {list(dice)[:8]}"
        raise ValueError(f"symbol {symbol!r} at position {position} needs {rows}")
    if not any(symbol in die for die in dice.values()):
        symbols = {face: None for die in dice.values() for face in die}
        raise _unknown(f"symbol {symbol!r} at position {position}", symbols)
    return {state: dice[state].get(symbol, 0) for state in model.transition}


def _evidence_chances(rank: dict[State, int], evidence: Any, position: int) -> Column:
    where, chances = f"at position {position}", {}
    if not isinstance(evidence, Mapping):
        raise TypeError(f"{evidence!r:.60} {where} is not one symbol, None or a dict")
    for state, p in evidence.items():
        if state not in rank:
            raise _unknown(f"state {state!r} {where}", rank)
        chances[state] = _checked_number(p, f"evidence for {state!r} {where}")
    in_order = sorted(chances, key=lambda state: rank[state])  # order settles ties
    return {state: chances[state] for state in in_order}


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


def _ordered(items: Iterable[Any], name: str = "observations") -> Iterable[Any]:
    if isinstance(items, (Set, Mapping)) or getattr(items, "ndim", 1) > 1:
        kind = type(items).__name__
        raise TypeError(f"{name} must be a flat, ordered sequence, not this {kind}")
    return items


def _hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _unknown(what: str, known: Iterable[Any]) -> ValueError:
    return ValueError(f"unknown {what}; known ones include {list(known)[:8]}")


def _impossible(seen: list[Any], position: int) -> ValueError:
    return ValueError(f"no path can produce {seen[position]!r} at position {position}")


# END viterbi


def best_paths(
    model: HMM, observations: Iterable[Any], n: int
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
    _check_count(n, "n")

    def n_best(pairs: Iterable[tuple[Any, float]]) -> list[tuple[Any, float]]:
        return sorted(pairs, key=lambda pair: pair[1], reverse=True)[:n]

    arrivals = _arrivals(model)
    kept: dict[State, list[tuple[Any, float]]] = {None: [((), 0.0)]}
    for emitters in _emissions(model, observations):
        new_kept = {}
        for state, log_emission in emitters.items():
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
    finalists = n_best(pair for pairs in kept.values() for pair in pairs)
    return [(_unwound(path), score) for path, score in finalists]


def log_joint(
    model: HMM, states: Iterable[State], observations: Iterable[Any]
) -> float:
    """Return log P(states, observations) for any path: -inf if it cannot happen.

    Adds the logs of one transition and one emission per position.

    >>> round(exp(log_joint(urns(), "121", "RBR")), 4)  # 1/3*1/2 * .6*2/3 * .5*1/2
    0.0167
    """
    path = list(_ordered(states, "states"))
    emissions = list(_emissions(model, observations))
    _check_lengths(path, emissions, "states")
    score, row = 0.0, model.start
    for position, (state, emitters) in enumerate(zip(path, emissions)):
        _check_state(model, state, f" at position {position}")
        log_transition = log(row[state]) if row.get(state) else -inf
        score = score + log_transition + emitters.get(state, -inf)
        row = model.transition[state]
    return score


# How likely? --------------------------------------------------------------------------


def forward(model: HMM, observations: Iterable[Any]) -> list[Column]:
    """Return log P(the observations so far, and being in a state), per position.

    Each path into a state comes through just one previous state, so adding up the
    ways in counts every path once. This is Viterbi with a sum in place of the max:

        new_score[state] = log_emission + log sum over previous of
                           exp(score[previous] + log_transition)

    Costs one pass.

    >>> round(exp(forward(urns(), "RB")[1]["2"]), 4)  # (.6/6 + .2/9 + .1/4) * 2/3
    0.0981
    """
    _silent, *table = _forward(_arrivals(model), _emissions(model, observations))
    return [_with_every_state(model, score, -inf) for score in table]


def _forward(arrivals: Any, emissions: Iterable[Column]) -> Iterator[Column]:
    """Yield the silent state's column, and then one for each position."""
    score: Column = {None: 0.0}
    yield score
    for emitters in emissions:
        new_score = {}
        for state, log_emission in emitters.items():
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
    larger, smaller = (a, b) if a > b else (b, a)
    if smaller == -inf:  # the log of 0: there is nothing to add
        return larger
    return larger + log1p(exp(smaller - larger))  # log1p(x) is log(1 + x)


def _log_total(score: Column) -> float:
    return reduce(_log_add, score.values(), -inf)


def _with_every_state(model: HMM, column: Column, absent: float) -> Column:
    return {state: column.get(state, absent) for state in model.transition}


def log_likelihood(model: HMM, observations: Iterable[Any]) -> float:
    """Return log P(observations), summed over all paths: -inf if there is none.

    Every path ends in some state, so this is the total of forward's last column.
    Costs one pass, and holds one column at a time.

    >>> round(exp(log_likelihood(urns(), "RBR")) * 518400)
    64001
    """
    columns = _forward(_arrivals(model), _emissions(model, observations))
    last = deque(columns, maxlen=1).pop()  # each column pushes out the one before
    return _log_total(last)


def backward(model: HMM, observations: Iterable[Any]) -> list[Column]:
    """Return log P(the observations still to come, given a state), per position.

    At the end nothing is to come, which is certain. Before that, every way on from
    `previous` is a move to some state, its emission, and then all that follows:

        new_score[previous] = log sum over state of
                              exp(log_transition + log_emission + score[state])

    This is forward's loop, run from right to left. Costs one pass.

    >>> round(exp(backward(urns(), "RB")[0]["2"]), 4)  # .5/2 + .2*2/3 + .3/4
    0.4583
    """
    table = _backward(_arrivals(model), list(_emissions(model, observations)))
    return [_with_every_state(model, score, -inf) for score in table]


def _backward(arrivals: Any, emissions: list[Column]) -> list[Column]:
    score = dict.fromkeys(arrivals, 0.0)
    table = []
    for emitters in reversed(emissions):
        table.append(score)
        new_score: Column = {}
        for state, log_emission in emitters.items():
            if state in score:
                onward = log_emission + score[state]
                for previous, log_transition in arrivals[state]:
                    total = new_score.get(previous, -inf)
                    new_score[previous] = _log_add(total, log_transition + onward)
        score = new_score
    return table[::-1]


def posterior(model: HMM, observations: Iterable[Any]) -> list[Column]:
    """Return P(state, given all the observations), per position.

    A path through a state is any way of getting there, joined to any way of going
    on. So forward times backward is the sum over all paths through that state.
    With `before` as forward's column and `after` as backward's:

        posterior[state] = exp(before[state] + after[state]) / P(observations)

    Costs two passes.

    >>> {urn: round(p, 4) for urn, p in posterior(urns(), "RBR")[0].items()}
    {'1': 0.3991, '2': 0.2017, '3': 0.3992}
    """
    seen = list(_ordered(observations))
    _, forwards, backwards = _both_ways(model, _arrivals(model), seen)
    table = []
    for before, after in zip(forwards[1:], backwards):  # skip the silent column
        through = {state: before[state] + after.get(state, -inf) for state in before}
        log_p = _log_total(through)  # the same in every column, but for rounding
        shares = {state: exp(score - log_p) for state, score in through.items()}
        table.append(_with_every_state(model, shares, 0.0))
    return table


def _both_ways(model: HMM, arrivals: Any, seen: list[Any]) -> tuple[list[Column], ...]:
    """Return the emissions and both tables, provided that some path is possible."""
    emissions = list(_emissions(model, seen))
    forwards = list(_forward(arrivals, emissions))
    if not forwards[-1]:
        raise _impossible(seen, forwards[1:].index({}))
    return emissions, forwards, _backward(arrivals, emissions)


# Learning -----------------------------------------------------------------------------


def estimate(
    *runs: tuple[Iterable[State], Iterable[Any]],
    pseudocount: float | Fraction = 0,
    states: Iterable[State] = (),
    symbols: Iterable[Any] = (),
) -> HMM:
    """Return the model counted from (states, observations) tuples.

    Each cell is its count + pseudocount, as a share of its row; a row with no data
    is uniform. `states` and `symbols` declare ones that the data may lack. Costs
    one step per observation, and one per cell of the three tables.

    >>> estimate(("FFFFFL", "131566")).transition
    {'F': {'F': 0.8, 'L': 0.2}, 'L': {'F': 0.5, 'L': 0.5}}
    """
    pseudocount = _checked_number(pseudocount, "pseudocount")
    states, symbols = _declared(states, "states"), _declared(symbols, "symbols")
    moves: dict[State, Counter[State]] = defaultdict(Counter)
    faces: dict[State, Counter[Any]] = defaultdict(Counter)
    for number, run in enumerate(runs):
        previous = None
        for state, symbol in _checked_run(run, f"run {number}"):
            moves[previous][state] += 1
            states.append(state)
            if symbol is not None:
                faces[state][symbol] += 1
                symbols.append(symbol)
            previous = state
    _check_some_data(moves and symbols)

    # A uniform model names every cell, and supplies the rows that have no data.
    any_state, any_symbol = _uniform(states), _uniform(symbols)
    no_data = {
        "start": any_state,
        "transition": dict.fromkeys(any_state, any_state),
        "emission": dict.fromkeys(any_state, any_symbol),
    }
    counts = {"start": moves[None], "transition": moves, "emission": faces}
    return HMM(**_divided(counts, no_data, pseudocount))


def _uniform(outcomes: list[Any]) -> Die:
    return dict.fromkeys(outcomes, 1 / len(set(outcomes)))


def _divided(
    counts: dict[str, Any], old: dict[str, Any], pseudocount: float | Fraction
) -> dict[str, Any]:
    """Add the pseudocount to the counts, and divide each row by its total.

    A zero in the `old` tables stays zero, and a row whose total is 0 stays as it was.
    """

    def die(row: Die, old_row: Die) -> Die:
        tally = {
            outcome: row[outcome] + pseudocount if p > 0 else 0
            for outcome, p in old_row.items()
        }
        total = sum(tally.values())
        if total == 0:
            return old_row
        return {outcome: count / total for outcome, count in tally.items()}

    tables: dict[str, Any] = {"start": die(counts["start"], old["start"])}
    for name in ("transition", "emission"):
        rows, old_rows = counts[name], old[name]
        tables[name] = {state: die(rows[state], old_rows[state]) for state in old_rows}
    return tables


def expected_counts(
    model: HMM, *sequences: Iterable[Any]
) -> tuple[dict[str, Any], float]:
    """Return how often each cell of the model was used, and the log-likelihood.

    The path is unknown, so count along every path, weighted by its share of
    P(observations). The paths that make one move at one position are any way of
    getting to `previous`, then that move and its emission, then any way of going on:

        share = exp(before[previous] + log_transition + log_emission + after[state])
                / P(observations)

    The counts are under "start", "transition" and "emission". None and evidence
    count as moves, but as no symbol. Costs three passes.

    >>> counts, _ = expected_counts(casino(), "16")
    >>> round(counts["transition"]["F"]["L"] * 278)  # 1/480 out of 139/3600
    15
    """
    arrivals = _arrivals(model)
    moves = _zeros({None: model.start, **model.transition})
    faces = _zeros(model.emission)
    total_log_p = 0.0
    for number, seen in enumerate(_listed(sequences)):
        try:
            emissions, forwards, backwards = _both_ways(model, arrivals, seen)
        except (TypeError, ValueError) as error:
            raise type(error)(f"sequence {number}: {error}") from None
        log_p = _log_total(forwards[-1])
        total_log_p += log_p
        for position, emitters in enumerate(emissions):
            # With its silent column in front, forwards stands one position behind.
            before, after = forwards[position], backwards[position]
            for state, log_emission in emitters.items():
                onward = log_emission + after.get(state, -inf)
                total = 0.0
                for previous, log_transition in arrivals[state]:
                    if previous in before:
                        share = exp(before[previous] + log_transition + onward - log_p)
                        moves[previous][state] += share
                        total += share
                if _is_symbol(seen[position]):
                    faces[state][seen[position]] += total
    start = moves.pop(None)
    return {"start": start, "transition": moves, "emission": faces}, total_log_p


def _zeros(table: Mapping[State, Die]) -> dict[State, dict[Any, float]]:
    return {state: dict.fromkeys(row, 0.0) for state, row in table.items()}


def _is_symbol(observation: Any) -> bool:
    return observation is not None and _hashable(observation)


def baum_welch(
    model: HMM,
    *sequences: Iterable[Any],
    tolerance: float = 1e-6,
    fixed: Iterable[str] = (),
    pseudocount: float | Fraction = 0,
) -> Iterator[tuple[HMM, float]]:
    """Yield (model, its log-likelihood): the given model, then one pair per update.

    Count, divide, repeat: `estimate`, with expected counts in place of known ones.
    The new model fits those counts at least as well as the old, so the likelihood
    climbs, to a local best. `fixed` names tables to hold. The pseudocount goes on
    each cell that is not zero, and trades some likelihood for keeping it possible.
    An update costs three passes.

    >>> *_, (trained, log_p) = baum_welch(casino(), "123451234566666666")  # last pair
    >>> round(trained.emission["L"]["6"], 2)
    1.0
    """
    tolerance = _checked_number(tolerance, "tolerance")
    pseudocount = _checked_number(pseudocount, "pseudocount")
    held, data = _checked_fixed(model, fixed), _listed(sequences)
    _check_some_data(any(data))
    guess, history = model, []
    while True:
        counts, log_p = expected_counts(model, *data)
        yield model, log_p
        history.append(log_p)
        if _has_settled(history, tolerance):
            break
        tables = _divided(counts, vars(model), pseudocount)
        model = replace(model, **(tables | held))
    if "emission" not in held:
        _check_not_stalled(guess, model, data, pseudocount)


def _has_settled(history: list[float], tolerance: float) -> bool:
    """Ask for two small changes that are not growing: a climb may begin slowly."""
    if len(history) < 3:
        return False
    oldest, older, newest = history[-3:]
    return abs(newest - older) <= abs(older - oldest) < tolerance


# Tables by hand -----------------------------------------------------------------------


def trellis(
    model: HMM, observations: Iterable[Any], combine: Any = max
) -> list[dict[State, float | Fraction]]:
    """Return a column of plain products per position. Fractions stay exact.

    This is the same loop without logs, as one fills it in by hand:

        new_score[state] = emission * combine over previous of
                           (score[previous] * transition)

    `max` gives the Viterbi table and `sum` the forward table. Costs one pass.

    >>> print(sum(trellis(urns(), "RBR", sum)[-1].values()))
    64001/518400
    """
    arrivals = _arrivals(model, logs=False)
    zero: Any = 0 * sum(model.start.values())  # in the model's own number type
    score: Column = {None: 1}
    table: list[Any] = []
    for position, emitters in enumerate(_emissions(model, observations, logs=False)):
        new_score = {}
        for state, emission in emitters.items():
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
    observations: Iterable[Any],
    combine: Any = max,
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
    seen = list(_ordered(observations))
    table = trellis(model, seen, combine)
    texts = [
        {state: _as_text(p, digits) for state, p in column.items()} for column in table
    ]
    if combine is max:
        arrivals = _arrivals(model, logs=False)
        for last, column, text in zip(table, table[1:], texts[1:]):
            for state in column:
                if column[state] > 0:
                    text[state] += f" ({_winners(last, arrivals[state])})"
        if table and any(table[-1].values()):  # some path is possible
            for state, text in zip(viterbi(model, seen)[0], texts):
                text[state] += " *"
    return format_table(texts, seen)


def _winners(score: dict[State, Any], ways: list[tuple[State, float]]) -> str:
    """Name each previous state that ties for best, allowing floats their rounding."""
    candidates = {previous: score.get(previous, 0) * p for previous, p in ways}
    best = max(candidates.values())
    return ",".join(
        str(previous)
        for previous, p in candidates.items()
        if p == best or (isinstance(p, float) and isclose(p, best))
    )


def format_table(
    table: Iterable[Mapping[State, Any]],
    observations: Iterable[Any],
    *,
    digits: int | None = None,
) -> str:
    """Return a list of columns as text, each column under its observation.

    Floats show four significant digits and Fractions stay exact, unless `digits`
    is given. An entry left out of a column shows as 0.

    >>> print(format_table(posterior(urns(), "RBR"), "RBR", digits=2))
       R    B     R
    1  0.4  0.35  0.39
    2  0.2  0.43  0.23
    3  0.4  0.22  0.37
    """
    columns = [_checked_dict(column, "a column") for column in _ordered(table, "table")]
    seen = list(_ordered(observations))
    _check_lengths(columns, seen, "columns")
    states = dict.fromkeys(state for column in columns for state in column)
    rows = [["", *(str(each) if _hashable(each) else "evidence" for each in seen)]]
    for state in states:
        cells = [_as_text(column.get(state, 0), digits) for column in columns]
        rows.append([str(state), *cells])
    widths = [max(map(len, texts)) for texts in zip(*rows)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines)


def _as_text(cell: Any, digits: int | None) -> str:
    if digits is None:
        return str(cell) if isinstance(cell, (str, int, Fraction)) else f"{cell:.4g}"
    _check_count(digits, "digits", least=1)
    if isinstance(cell, Fraction) and not float_info.min <= cell <= float_info.max:
        # A float would round it to 0 or overflow, but a Decimal has the range.
        return f"{Decimal(cell.numerator) / cell.denominator:.{digits}g}"
    return f"{float(cell):.{digits}g}"


# Checks -------------------------------------------------------------------------------
# The subject ends above. What follows turns bad input into errors that name the cause.


def _copy_and_check(model: HMM) -> None:
    """Swap a new model's tables for checked copies."""
    start = _checked_die(model.start, "start", model.as_typed)
    object.__setattr__(model, "start", start)  # the only way to write a frozen field
    for name in ("transition", "emission"):
        table = _checked_dict(getattr(model, name), name)
        for state, row in table.items():
            table[state] = _checked_die(row, f"{name}[{state!r}]", model.as_typed)
            if state is None or None in row:
                raise ValueError(f"{name}[{state!r}]: None is no state or symbol")
        object.__setattr__(model, name, table)

    for state in chain(model.start, model.emission, *model.transition.values()):
        if state not in model.transition:
            raise ValueError(f"transition has no row for state {state!r}")
    for state in model.transition:
        if model.emission and state not in model.emission:
            raise ValueError(f"emission has no row for state {state!r}")


def _checked_dict(table: object, name: str) -> dict[Any, Any]:
    if not isinstance(table, Mapping):
        raise TypeError(f"{name} must be a dict, not {table!r:.60}")
    return dict(table)


def _checked_die(row: object, name: str, as_typed: bool = False) -> Die:
    """Return a copy of the row, scaled if only rounding keeps its sum from 1."""
    cells = _checked_dict(row, name).items()
    die = {key: _checked_number(p, f"{name}[{key!r}]") for key, p in cells}
    total = sum(die.values())
    if as_typed or abs(total - 1) <= 1e-9:  # scaling would not remove float noise
        return die
    rounding = min(0.005 * len(die), 0.02)  # two decimals lose up to 0.005 an entry
    if abs(total - 1) > rounding + 1e-9:
        raise ValueError(
            f"{name} sums to {float(total):g}, not 1. If that is on purpose, "
            "HMM(..., as_typed=True) takes rows as they stand, for all but sampling"
        )
    return {outcome: p / total for outcome, p in die.items()}


def _check_count(count: Any, name: str, least: int = 0) -> None:
    if not isinstance(count, Integral):
        raise TypeError(f"{name} must be an int, not {count!r:.60}")
    if int(count) < least:
        raise ValueError(f"{name} must be {least} or more, not {count}")


def _check_state(model: HMM, state: State, where: str = "") -> None:
    if not _hashable(state) or state not in model.transition:
        raise _unknown(f"state {state!r}{where}", model.transition)


def _check_lengths(items: list[Any], seen: list[Any], name: str) -> None:
    if len(items) != len(seen):
        raise ValueError(f"{len(items)} {name} but {len(seen)} observations")


def _check_rng(rng: object) -> None:
    if rng is not None and not hasattr(rng, "random"):
        raise TypeError(f"rng must be a random.Random(seed), not {rng!r}")


def _check_can_sample(model: HMM, length: int, first: State) -> None:
    _check_count(length, "length")
    if first is not None:
        _check_state(model, first)
    if not model.emission:
        raise ValueError("sample needs an emission table; transit gives states alone")
    if model.as_typed:
        replace(model, as_typed=False)  # names any row that is too partial to roll


def _check_in_range(products: list[Any], state: State, position: int) -> None:
    for p in products:
        if isinstance(p, float) and not float_info.min <= p < inf:
            fault = "overflows" if p == inf else "underflows"
            where = f"state {state!r} {fault} at position {position}"
            raise ValueError(f"{where}: use viterbi or forward, which work in logs")


def _checked_run(run: Any, name: str) -> Iterator[tuple[State, Any]]:
    """Yield the (state, symbol) pairs of one run given to `estimate`."""
    if not isinstance(run, tuple) or len(run) != 2:
        raise TypeError(
            f"{name} is not a (states, observations) tuple: {run!r:.60}. "
            "Call estimate((states, observations)), or estimate(*runs) for several"
        )
    path, seen = (list(_ordered(half, f"each half of {name}")) for half in run)
    _check_lengths(path, seen, f"states in {name}")
    for position, (state, symbol) in enumerate(zip(path, seen)):
        where = f"{name}, position {position}"
        _check_name(state, where)
        if symbol is not None:
            _check_name(symbol, where)
        yield state, symbol


def _declared(names: Iterable[Any], where: str) -> list[Any]:
    listed = list(names)
    for name in listed:
        _check_name(name, where)
    return listed


def _check_name(name: Any, where: str) -> None:
    """Refuse what cannot be a key, and NaN, which would be a new key every time."""
    if name is None or not _hashable(name):
        raise TypeError(f"{where}: {name!r:.60} is not one state or symbol")
    for part in name if isinstance(name, tuple) else [name]:
        if str(part == part) != "True":  # NaN says False, and pandas' NA says NA
            raise ValueError(f"{where}: found {name!r}; None marks a missing symbol")


def _check_some_data(data: object) -> None:
    if not data:
        raise ValueError("nothing to train on: there are no observations")


def _listed(sequences: Iterable[Iterable[Any]]) -> list[list[Any]]:
    numbered = enumerate(sequences)
    return [list(_ordered(each, f"sequence {number}")) for number, each in numbered]


def _checked_fixed(model: HMM, fixed: Iterable[str]) -> dict[str, Any]:
    """Return the tables that `fixed` names."""
    held = {}
    for name in [fixed] if isinstance(fixed, str) else fixed:
        if name not in ("start", "transition", "emission"):
            raise ValueError(f"fixed takes start, transition or emission, not {name!r}")
        held[name] = getattr(model, name)
    return held


def _check_not_stalled(
    guess: HMM, trained: HMM, data: list[list[Any]], pseudocount: float | Fraction
) -> None:
    """Refuse dice that end alike, where there were states and symbols to tell apart."""
    symbols = {each for seen in data for each in seen if _is_symbol(each)}
    if len(guess.transition) == 1 or len(symbols) <= 1:
        return
    if pseudocount > 0 and not _emit_alike(guess, symbols):
        return  # on little data, a pseudocount rightly draws different dice together
    if _emit_alike(trained, symbols):
        raise ValueError(
            "training has stalled with all states emitting alike: start from emission "
            "rows that differ more, or from other transitions, or lower the tolerance"
        )


def _emit_alike(model: HMM, symbols: set[Any]) -> bool:
    chances = ([die.get(s, 0) for die in model.emission.values()] for s in symbols)
    return all(isclose(min(each), max(each), rel_tol=0.03) for each in chances)


# The demo -----------------------------------------------------------------------------


def _main() -> None:
    parser = argparse.ArgumentParser(description="Show a demo, or decode casino rolls.")
    parser.add_argument("rolls", nargs="*", help="faces 1-6, to label Fair or Loaded")
    parser.add_argument("--seed", type=int, metavar="N", help="repeat a demo run")
    options = parser.parse_args()
    if not options.rolls:
        return _demo(random.randrange(10_000) if options.seed is None else options.seed)
    rolls = [c for c in "".join(options.rolls) if not (c.isspace() or c in ",;")]
    if not rolls:
        parser.error("no rolls given")
    try:
        _print_game({"rolls": rolls, "inferred": viterbi(casino(), rolls)[0]})
    except ValueError as error:
        parser.error(str(error))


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

    print("\n10,000 steps of casino(0.1, 0.2), as counted and as expected:\n")
    model = casino(0.1, 0.2)
    hidden, rolls = sample(model, 10_000, rng, first="F")
    counted = estimate((hidden, rolls))
    print(" " * 10, *(f"{head:>5}" for head in [*"123456", "to F", "to L", "time"]))
    for state, long_run in [("F", 2 / 3), ("L", 1 / 3)]:
        _print_rows(state, "counted", counted, hidden.count(state) / len(hidden))
        _print_rows(state, "expected", model, long_run)


def _print_game(lines: dict[str, list[str]]) -> None:
    loaded = [column["L"] for column in posterior(casino(), lines["rolls"])]
    lines = lines | {"P(loaded)": [str(min(9, int(10 * p))) for p in loaded]}
    for at in range(0, len(loaded), 60):
        for label, line in lines.items():
            print(label.ljust(10) + "".join(line[at : at + 60]))
        print()
    print("P(loaded) is in tenths: 0 is surely fair, 9 surely loaded, 5 a toss-up.")


def _print_rows(state: State, label: str, model: HMM, time: float) -> None:
    faces = [model.emission[state][face] for face in "123456"]
    moves = [model.transition[state][to] for to in "FL"]
    print(f"{state} {label:8}", *(f"{p:.3f}" for p in [*faces, *moves, time]))


if __name__ == "__main__":
    _main()
