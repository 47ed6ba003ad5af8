# SPDX-License-Identifier: MIT
"""Discrete hidden Markov models, written to be read.

A hidden Markov model is a set of dice, one for each state. At every step the
current state's die gives a symbol, and a second roll picks the next state. You
see the symbols, but not the states. Which urns gave red, blue, red?

>>> path, log_p = viterbi(urns(), "RBR")
>>> "".join(path), round(exp(log_p), 4)
('121', 0.0167)

HMM, urns, casino        a model, and two worked examples
roll, transit, sample    run a model to make data
viterbi                  the likeliest path of states
log_joint                the score of any given path
trellis, format_trellis  the table one fills in by hand
forward, backward        the same table in logs, summed from either end
log_likelihood           how likely the symbols are, over all paths
posterior                how likely each state is at each position
estimate, baum_welch     learn a model, with or without knowing the states

A state or symbol is any hashable value but None. Observations are any iterable
of symbols, where None means "not observed": every state emits it with
probability 1. Logarithms are natural, and positions count from 0. In the costs,
a "pass" visits each state and each possible transition once per symbol.
"""

from __future__ import annotations

import argparse
import random
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, chain, count
from math import exp, inf, isclose, log
from numbers import Integral, Real
from sys import float_info
from typing import Any, TypeAlias

State: TypeAlias = Any
Symbol: TypeAlias = Any
Symbols: TypeAlias = Iterable[Symbol]
Probability: TypeAlias = float | Fraction
Die: TypeAlias = Mapping[Any, Probability]  # outcome -> its probability
Column: TypeAlias = dict[State, float]  # a number per state, at one position


@dataclass(frozen=True)
class HMM:
    """A hidden Markov model as three plain dicts. An entry left out is zero.

        start[state]                 P(state emits the first symbol)
        transition[previous][state]  P(state comes next, given previous)
        emission[state][symbol]      P(symbol, given state)

    Each row must sum to within 0.005 of 1, and is used as typed. The dicts are
    copied and checked once, here: to change a model, build a new one.

    >>> weather = HMM(
    ...     start={"sun": 1},
    ...     transition={"sun": {"sun": 0.8, "rain": 0.2}, "rain": {"sun": 1}},
    ...     emission={"sun": {"hat": 0.9, "coat": 0.1}, "rain": {"coat": 1}},
    ... )
    >>> viterbi(weather, ["hat", "coat", "hat"])[0]
    ['sun', 'rain', 'sun']
    """

    start: Die
    transition: Mapping[State, Die]
    emission: Mapping[State, Die]

    def __post_init__(self) -> None:
        # A frozen dataclass can store its copies only through object.__setattr__.
        object.__setattr__(self, "start", _checked_die(self.start, "start"))
        for name in ("transition", "emission"):
            table = _checked_dict(getattr(self, name), name)
            for state, row in table.items():
                table[state] = _checked_die(row, f"{name}[{state!r}]")
                if state is None or None in row:
                    raise ValueError(f"{name}[{state!r}]: None is no state or symbol")
            object.__setattr__(self, name, table)

        for state in chain(self.start, self.emission, *self.transition.values()):
            if state not in self.transition:
                raise ValueError(f"transition has no row for state {state!r}")
        for state in self.transition:
            if state not in self.emission:
                raise ValueError(f"emission has no row for state {state!r}")


def _checked_dict(table: object, where: str) -> dict[Any, Any]:
    if not isinstance(table, Mapping):
        raise TypeError(f"{where} must be a dict, not {table!r:.60}")
    return dict(table)


def _checked_die(row: object, where: str) -> Die:
    """Return a copy of the row, provided that it is a probability distribution."""
    die = _checked_dict(row, where)
    for outcome, p in die.items():
        if not isinstance(p, (float, int, Fraction)):
            raise TypeError(f"{where}[{outcome!r}] is {p!r}, not a float or Fraction")
        if not p >= 0:  # unlike p < 0, this catches NaN
            raise ValueError(f"{where}[{outcome!r}] is {p}, not a probability")
        if p < float_info.min and p != float(p):  # a Fraction that log would misread
            raise ValueError(f"{where}[{outcome!r}] is too small for a float to hold")
    total = sum(die.values())
    if abs(total - 1) > 0.005 + 1e-12:  # the slack lets 0.5 + 0.495 through
        raise ValueError(f"{where} sums to {float(total):g}, not 1")
    return die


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


def roll(die: Die, rng: random.Random | None = None) -> Any:
    """Return one outcome of a die, using `rng` or else the random module.

    Lay the probabilities end to end, and see in which one a random point falls.

    >>> rng = random.Random(1)
    >>> "".join(roll({"H": 0.75, "T": 0.25}, rng) for _ in range(12))
    'HTTHHHHTHHTH'
    """
    if rng is not None and not hasattr(rng, "random"):
        raise TypeError(f"rng must be a random.Random(seed), not {rng!r}")
    ends = list(accumulate(_checked_die(die, "die").values()))
    point = (rng or random).random() * ends[-1]  # a rounded die may not end at 1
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
) -> tuple[list[State], list[Symbol]]:
    """Run the model from `first`, if given, and return (states, observations).

    >>> sample(casino(0.5, 0.1), 5, random.Random(1), first="F")
    (['F', 'L', 'L', 'L', 'L'], ['1', '6', '5', '6', '1'])
    """
    _check_amount("length", length, Integral)
    if first is not None:
        _check_state(model, first)
    states, observations = [], []
    for position in range(length):
        if position == 0:
            state = roll(model.start, rng) if first is None else first
        else:
            state = transit(model, state, rng)
        states.append(state)
        observations.append(roll(model.emission[state], rng))
    return states, observations


def _check_amount(name: str, amount: Any, kind: Any = Real) -> None:
    if not isinstance(amount, kind):
        raise TypeError(f"{name} cannot be a {type(amount).__name__}: got {amount!r}")
    if not 0 <= amount < inf:
        raise ValueError(f"{name} must be finite and 0 or more, not {amount}")


def _check_state(model: HMM, state: State, where: str = "") -> None:
    if not isinstance(state, Hashable) or state not in model.transition:
        known = list(model.transition)[:8]
        raise ValueError(f"unknown state {state!r}{where}; known ones include {known}")


def viterbi(model: HMM, observations: Symbols) -> tuple[list[State], float]:
    """Return the likeliest path of states, and log P(that path, observations).

    The best path into a state extends the best path into some previous state. So
    keep one path and its score per state, and for each symbol compute

        new_score[state] = log emission[state][symbol] + max over previous of
                           (score[previous] + log transition[previous][state])

    with log start[state] in place of the max at position 0. Scores are logs,
    since plain products soon reach 0.0. Equal scores go to the state listed first
    in `transition`. Costs one pass, and uses nothing else in this module.

    >>> path, log_p = viterbi(casino(), "1524316666666")
    >>> "".join(path), round(log_p, 2)
    ('FFFFFFLLLLLLL', -20.18)
    """

    def ln(p: Probability) -> float:
        return log(p) if p > 0 else -inf

    # 1. Take the logs once: of the ways into each state, and of each symbol seen.
    arrivals: dict[State, list[tuple[State, float]]] = defaultdict(list)
    for previous, row in model.transition.items():
        for state, p in row.items():
            if p > 0:
                arrivals[state].append((previous, log(p)))

    symbols, dice = list(observations), model.emission
    log_emission: dict[Symbol, Column] = {None: dict.fromkeys(dice, 0.0)}
    for position, symbol in enumerate(symbols):
        if not isinstance(symbol, Hashable):
            raise TypeError(f"{symbol!r:.60} at position {position} is not one symbol")
        if symbol not in log_emission:
            if not any(symbol in die for die in dice.values()):
                known = list(dict.fromkeys(chain(*dice.values())))
                what = f"symbol {symbol!r} at position {position}"
                raise ValueError(f"unknown {what}; known ones include {known[:8]}")
            log_emission[symbol] = {s: ln(dice[s].get(symbol, 0)) for s in dice}
    if not symbols:
        return [], 0.0

    # 2. Extend the paths. Each is a pair, (state, earlier_path), so none is copied.
    score: Column = {}
    path: dict[State, Any] = {}
    for position, symbol in enumerate(symbols):
        new_score, new_path = {}, {}
        for state in model.transition:
            if position == 0:
                best, best_path = ln(model.start.get(state, 0)), None
            else:
                best, best_path = -inf, None
                for previous, log_transition in arrivals[state]:
                    candidate = score[previous] + log_transition
                    if candidate > best:
                        best, best_path = candidate, path[previous]
            new_score[state] = log_emission[symbol][state] + best
            new_path[state] = (state, best_path)
        score, path = new_score, new_path
        if max(score.values()) == -inf:
            raise ValueError(f"no path can produce {symbol!r} at position {position}")

    # 3. Unwind the path that ends best.
    last = max(score, key=lambda state: score[state])
    states, link = [], path[last]
    while link is not None:
        state, link = link
        states.append(state)
    return states[::-1], score[last]


# The model, the dice and Viterbi are complete: you may stop, or cut the file, here. ---


def log_joint(model: HMM, states: Iterable[State], observations: Symbols) -> float:
    """Return log P(states, observations) for any path: -inf if it cannot happen.

    Adds the logs of one transition and one emission per symbol.

    >>> round(exp(log_joint(urns(), "121", "RBR")), 4)  # 1/3*1/2 * .6*2/3 * .5*1/2
    0.0167
    """
    path, symbols = list(states), list(_checked(model, observations))
    if len(path) != len(symbols):
        raise ValueError(f"{len(path)} states but {len(symbols)} observations")
    score, die = 0.0, model.start
    for position, (state, symbol) in enumerate(zip(path, symbols)):
        _check_state(model, state, f" at position {position}")
        score += _log(die.get(state, 0))
        score += _log(_emission(model, state, symbol))
        die = model.transition[state]
    return score


def _checked(model: HMM, observations: Symbols) -> Iterator[Symbol]:
    """Yield the observations, refusing unknown symbols just as viterbi does."""
    dice = model.emission.values()
    for position, symbol in enumerate(observations):
        if not isinstance(symbol, Hashable):
            raise TypeError(f"{symbol!r:.60} at position {position} is not one symbol")
        if symbol is not None and not any(symbol in die for die in dice):
            known = list(dict.fromkeys(chain(*dice)))
            what = f"symbol {symbol!r} at position {position}"
            raise ValueError(f"unknown {what}; known ones include {known[:8]}")
        yield symbol


def _emission(model: HMM, state: State, symbol: Symbol) -> Probability:
    return 1 if symbol is None else model.emission[state].get(symbol, 0)


def _log(p: Probability) -> float:
    return log(p) if p > 0 else -inf


def _arrivals(model: HMM) -> dict[State, Die]:
    """Return the transitions that can happen, as arrivals[state][previous]."""
    arrivals: dict[State, Any] = {state: {} for state in model.transition}
    for previous, row in model.transition.items():
        for state, p in row.items():
            if p > 0:
                arrivals[state][previous] = p
    return arrivals


def trellis(
    model: HMM, observations: Symbols, combine: Any = max
) -> list[dict[State, Probability]]:
    """Return a column of plain products per symbol. Fractions stay exact.

        column[state] = emission[state][symbol] * combine over previous of
                        (last[previous] * transition[previous][state])

    `max` gives the Viterbi table and `sum` the forward table. Costs one pass.

    >>> print(sum(trellis(urns(), "RBR", sum)[-1].values()))
    64001/518400
    """
    arrivals = _arrivals(model)
    zero = 0 * sum(model.start.values())  # in the model's own number type
    table: list[dict[State, Probability]] = []
    for position, symbol in enumerate(_checked(model, observations)):
        column = {}
        for state in model.transition:
            if position == 0:
                ways = [model.start[state]] if model.start.get(state) else []
            else:
                last = table[-1]
                ways = [last[s] * p for s, p in arrivals[state].items() if last[s] > 0]
            emission = _emission(model, state, symbol)
            column[state] = cell = emission * combine(ways or [zero])
            possible = ways and emission > 0  # so the exact product is above zero
            if possible and isinstance(cell, float) and cell < float_info.min:
                where = f"state {state!r} underflows at position {position}"
                raise ValueError(f"{where}: use viterbi or forward, which work in logs")
        table.append(column)
    return table


def format_trellis(model: HMM, observations: Symbols, combine: Any = max) -> str:
    """Return the trellis as text; `max` adds (back-pointers) and stars the best path.

    >>> print(format_trellis(urns(), "RBR"))
       R      B           R
    1  1/6 *  1/20 (3)    1/60 (2) *
    2  1/9    1/15 (1) *  1/100 (1)
    3  1/4    1/32 (3)    3/200 (2)
    """
    symbols = list(observations)
    table, arrivals = trellis(model, symbols, combine), _arrivals(model)
    if not table:
        return ""
    columns, starred = [], max(table[-1], key=lambda state: table[-1][state])
    for position in reversed(range(len(table))):  # follow the pointers back
        texts, pointers = [str(symbols[position])], {}
        for state, cell in table[position].items():
            text = f"{cell:.4g}" if isinstance(cell, float) else str(cell)
            marked = combine is max and cell > 0
            if marked and position > 0:
                last = table[position - 1]
                ways = {s: last[s] * p for s, p in arrivals[state].items()}
                pointers[state] = max(ways, key=lambda previous: ways[previous])
                text += f" ({pointers[state]})"
            texts.append(text + " *" if marked and state == starred else text)
        columns.append(texts)
        starred = pointers.get(starred)
    columns.append(["", *map(str, model.transition)])
    padded = [[t.ljust(max(map(len, texts))) for t in texts] for texts in columns]
    return "\n".join("  ".join(row).rstrip() for row in zip(*reversed(padded)))


def forward(model: HMM, observations: Symbols) -> list[Column]:
    """Return log P(the symbols so far, and being in a state), per position.

    This is Viterbi with a sum in place of the max. Costs one pass.

        new_score[state] = log emission[state][symbol] + log_sum over previous of
                           (score[previous] + log transition[previous][state])

    >>> round(exp(forward(urns(), "RB")[1]["2"]), 4)  # (.6/6 + .2/9 + .1/4) * 2/3
    0.0981
    """
    return list(_forward_columns(model, observations))


def _forward_columns(model: HMM, observations: Symbols) -> Iterator[Column]:
    arrivals = _logs(_arrivals(model))
    score: Column = {}
    for position, symbol in enumerate(_checked(model, observations)):
        new_score = {}
        for state in model.transition:
            if position == 0:
                total = _log(model.start.get(state, 0))
            else:
                total = _log_sum(
                    score[previous] + log_transition
                    for previous, log_transition in arrivals[state].items()
                )
            new_score[state] = _log(_emission(model, state, symbol)) + total
        score = new_score
        yield score


def _logs(table: Mapping[State, Die]) -> dict[State, Column]:
    """Return the log of each entry, leaving out the zeros."""
    return {s: {t: log(p) for t, p in row.items() if p > 0} for s, row in table.items()}


def _log_sum(logs: Iterable[float]) -> float:
    """Return log(exp(a) + exp(b) + ...), factoring out the larger to stay in range."""
    total = -inf
    for term in logs:
        larger, smaller = (total, term) if total > term else (term, total)
        total = larger if smaller == -inf else larger + log(1 + exp(smaller - larger))
    return total


def backward(model: HMM, observations: Symbols) -> list[Column]:
    """Return log P(the symbols still to come, given the state), per position.

    One pass leftward from log 1 at the end; `symbol` is the one that comes next:

        onward[state] = log emission[state][symbol] + score[state]
        score[previous] = log_sum over state of
                          (log transition[previous][state] + onward[state])

    >>> round(exp(backward(urns(), "RB")[0]["2"]), 4)  # .5/2 + .2*2/3 + .3/4
    0.4583
    """
    symbols, departures = list(_checked(model, observations)), _logs(model.transition)
    score = dict.fromkeys(model.transition, 0.0)
    table = []
    for symbol in reversed(symbols):
        table.append(score)
        onward = {s: _log(_emission(model, s, symbol)) + score[s] for s in score}
        score = {
            previous: _log_sum(row[state] + onward[state] for state in row)
            for previous, row in departures.items()
        }
    return table[::-1]


def log_likelihood(model: HMM, observations: Symbols) -> float:
    """Return log P(observations), summed over all paths: -inf if there is none.

    This is the log_sum of forward's last column. Costs one pass, in constant memory.

    >>> round(exp(log_likelihood(urns(), "RBR")) * 518400)
    64001
    """
    last = deque(_forward_columns(model, observations), maxlen=1)  # drops the rest
    return _log_sum(last[0].values()) if last else 0.0


def posterior(model: HMM, observations: Symbols) -> list[Column]:
    """Return P(state, given all the observations), per position. Costs two passes.

    That is exp(forward[state] + backward[state]), as a share of its column's total.

    >>> {urn: round(p, 4) for urn, p in posterior(urns(), "RBR")[0].items()}
    {'1': 0.3991, '2': 0.2017, '3': 0.3992}
    """
    table = []
    for before, after in zip(*_forward_backward(model, list(observations))):
        total = _log_sum(before[state] + after[state] for state in before)
        table.append({s: exp(before[s] + after[s] - total) for s in before})
    return table


def _forward_backward(model: HMM, symbols: list[Symbol]) -> tuple[list[Column], ...]:
    """Return both tables, provided that some path can produce the symbols."""
    before = forward(model, symbols)
    for position, symbol in enumerate(symbols):
        if max(before[position].values()) == -inf:
            raise ValueError(f"no path can produce {symbol!r} at position {position}")
    return before, backward(model, symbols)


# Both kinds of training fill in counts["start"][state],
# counts["transition", previous][state] and counts["emission", state][symbol].
_Counts: TypeAlias = defaultdict[Any, defaultdict[Any, float]]


def estimate(
    *runs: tuple[Iterable[State], Symbols],
    pseudocount: Probability = 0,
    states: Iterable[State] = (),
    symbols: Symbols = (),
) -> HMM:
    """Return the model counted from (states, observations) pairs.

    Each cell is its count + pseudocount, as a share of its row; a row with no data is
    uniform. `states` and `symbols` declare ones that the data may lack. Costs one step
    per symbol, and one per cell of the three tables.

    >>> estimate(("FFFFFL", "131566")).transition
    {'F': {'F': 0.8, 'L': 0.2}, 'L': {'F': 0.5, 'L': 0.5}}
    """
    _check_amount("pseudocount", pseudocount)
    states, symbols = list(states), list(symbols)
    counts: _Counts = defaultdict(lambda: defaultdict(int))
    for number, run in enumerate(runs):
        if isinstance(run, str) or len(pair := tuple(run)) != 2:
            raise TypeError(f"run {number} is not a (states, observations) pair")
        path, seen = map(list, pair)
        if len(path) != len(seen):
            raise ValueError(f"run {number}: {len(path)} states, {len(seen)} symbols")
        for position, (state, symbol) in enumerate(zip(path, seen)):
            hashable = isinstance(state, Hashable) and isinstance(symbol, Hashable)
            if state is None or not hashable:
                what = f"run {number}, position {position}: {(state, symbol)!r:.60}"
                raise TypeError(f"{what} is not one state and one symbol")
            row = ("transition", path[position - 1]) if position > 0 else "start"
            counts[row][state] += 1
            counts["emission", state][symbol] += 1  # a count of None is never read
        states += path
        symbols += [symbol for symbol in seen if symbol is not None]
    if not counts or not symbols:
        raise ValueError("nothing to train on: there are no observations")
    moves = dict.fromkeys(states, 1 / len(set(states)))
    faces = dict.fromkeys(symbols, 1 / len(set(symbols)))
    uniform = HMM(moves, dict.fromkeys(moves, moves), dict.fromkeys(moves, faces))
    return _recounted(uniform, counts, pseudocount)


def _recounted(model: HMM, counts: _Counts, pseudocount: Probability = 0) -> HMM:
    """Return the model with each row in proportion to its counts, if it has any."""

    def die(old: Die, row: Any) -> Die:
        tally = {outcome: counts[row][outcome] + pseudocount for outcome in old}
        total = sum(tally.values())
        return {outcome: n / total for outcome, n in tally.items()} if total else old

    return HMM(
        die(model.start, "start"),
        {s: die(old, ("transition", s)) for s, old in model.transition.items()},
        {s: die(old, ("emission", s)) for s, old in model.emission.items()},
    )


def baum_welch(
    model: HMM, *sequences: Symbols, tolerance: float = 1e-6, fixed: Iterable[str] = ()
) -> Iterator[tuple[HMM, float]]:
    """Yield (model, its log-likelihood): the given model, then one pair per update.

    An update is `estimate` with expected counts in place of known ones, and costs
    three passes. Training climbs to a local best, and ends once the log-likelihood
    changes by less than `tolerance`. `fixed` names the tables to hold.

    >>> *_, (trained, log_p) = baum_welch(casino(), "123451234566666666")  # last pair
    >>> round(trained.emission["L"]["6"], 2)
    1.0
    """
    _check_amount("tolerance", tolerance)
    held = {}
    for name in [fixed] if isinstance(fixed, str) else fixed:
        if name not in ("start", "transition", "emission"):
            raise ValueError(f"fixed takes start, transition or emission, not {name!r}")
        held[name] = getattr(model, name)
    data = [list(sequence) for sequence in sequences]
    if not any(data):
        raise ValueError("nothing to train on: there are no observations")

    # Rounded rows skew the first likelihood, so the first change cannot end training.
    rows = [model.start, *model.transition.values(), *model.emission.values()]
    rounded = not all(isclose(sum(row.values()), 1) for row in rows)
    last_log_p = -inf
    for update in count():
        counts: _Counts = defaultdict(lambda: defaultdict(float))
        log_p = 0.0
        for number, symbols in enumerate(data):
            try:
                log_p += _add_expected_counts(counts, model, symbols)
            except (TypeError, ValueError) as error:
                raise type(error)(f"sequence {number}: {error}") from None
        updated = replace(_recounted(model, counts), **held)
        if update == 0 and _emit_alike(model) and _emit_alike(updated):
            raise ValueError("all states emit alike: make their emission rows differ")
        yield model, log_p
        if abs(log_p - last_log_p) < tolerance and not (rounded and update == 1):
            return
        model, last_log_p = updated, log_p


def _add_expected_counts(counts: _Counts, model: HMM, symbols: list[Symbol]) -> float:
    """Count each event by its probability given the symbols. Return log P(symbols)."""
    arrivals = _logs(_arrivals(model))
    before, after = _forward_backward(model, symbols)  # each side of a position
    log_p = _log_sum(before[-1].values()) if symbols else 0.0
    for position, symbol in enumerate(symbols):
        for state in model.transition:
            p_here = exp(before[position][state] + after[position][state] - log_p)
            counts["emission", state][symbol] += p_here
            if position == 0:
                counts["start"][state] += p_here
            else:
                onward = _log(_emission(model, state, symbol)) + after[position][state]
                for previous, log_transition in arrivals[state].items():
                    log_move = before[position - 1][previous] + log_transition + onward
                    counts["transition", previous][state] += exp(log_move - log_p)
    return log_p


def _emit_alike(model: HMM) -> bool:
    first, *others = model.emission.values()
    for die in others:
        scale = sum(first.values()) / sum(die.values())  # rows may be rounded
        if not all(isclose(die.get(s, 0) * scale, p) for s, p in first.items()):
            return False
    return bool(others)  # one state alone is fine


# The demo -----------------------------------------------------------------------------


def _print_aligned(**lines: Sequence[str]) -> None:
    for at in range(0, len(lines["rolls"]), 60):
        for label, line in lines.items():
            print(label.ljust(10) + "".join(line[at : at + 60]))
        print()


def _demo(seed: int) -> None:
    path, log_p = viterbi(urns(), "RBR")
    print("Three urns gave red, blue, red. The Viterbi table, best path starred:\n")
    print(format_trellis(urns(), "RBR"), end="\n\n")
    print(("".join(path), round(exp(log_p), 4)))

    print(f"\nA casino's fair (F) and loaded (L) dice, with --seed {seed}:\n")
    rng = random.Random(seed)
    hidden, rolls = sample(casino(), 300, rng, first="F")
    inferred, _ = viterbi(casino(), rolls)
    _print_aligned(rolls=rolls, hidden=hidden, inferred=inferred)
    print(sum(a == b for a, b in zip(hidden, inferred)), "of 300 agree.")

    print("\n10,000 steps of casino(0.1, 0.2), as counted (and expected):\n")
    model = casino(0.1, 0.2)
    hidden, rolls = sample(model, 10_000, rng, first="F")
    counted = estimate((hidden, rolls))
    for verb, table in [("rolls", "emission"), ("goes to", "transition")]:
        for state, row in getattr(model, table).items():
            for outcome, expected in row.items():
                share = getattr(counted, table)[state][outcome]
                print(f"{state} {verb:7} {outcome}  {share:.3f} ({expected:.3f})")
    print(f"time in F    {hidden.count('F') / len(hidden):.3f} ({2 / 3:.3f})")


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
        _print_aligned(rolls=rolls, inferred=viterbi(casino(), rolls)[0])
    except ValueError as error:
        parser.error(str(error))


if __name__ == "__main__":
    _main()
