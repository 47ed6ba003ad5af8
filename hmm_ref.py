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
estimate                 learn a model from symbols and their states

A state or symbol is any hashable value but None. Observations are any iterable
of symbols, where None means "not observed": every state emits it with
probability 1. Logarithms are natural, and positions count from 0. In the costs,
a "pass" visits each state and each listed transition once per symbol.
"""

from __future__ import annotations

import argparse
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, chain
from math import exp, inf, log
from numbers import Integral, Real
from typing import Any, TypeAlias

State: TypeAlias = Any
Symbol: TypeAlias = Any
Probability: TypeAlias = float | Fraction
Die: TypeAlias = Mapping[Any, Probability]  # outcome -> its probability


# The model ----------------------------------------------------------------------------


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

        for named in (self.start, self.emission, *self.transition.values()):
            for state in named:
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
        if 0 < p < sys.float_info.min and p != float(p):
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


# Rolling the dice ---------------------------------------------------------------------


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
    states: list[State] = []
    observations = []
    for position in range(length):
        if position == 0:
            state = roll(model.start, rng) if first is None else first
        else:
            state = transit(model, states[-1], rng)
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


# Which path? --------------------------------------------------------------------------


def viterbi(model: HMM, observations: Iterable[Symbol]) -> tuple[list[State], float]:
    """Return the likeliest path of states, and log P(that path, observations).

    The best path into a state extends the best path into some previous state. So
    keep one path and its score per state, and for each symbol compute

        new_score[state] = max over previous of
                               (score[previous] + log transition[previous][state])
                           + log emission[state][symbol]

    with log start[state] in place of the max at position 0. Scores are logs,
    since plain products soon reach 0.0. Equal scores go to the state listed first
    in `transition`. Costs one pass, and uses nothing else in this module.

    >>> path, log_p = viterbi(casino(), "1524316666666")
    >>> "".join(path), round(log_p, 2)
    ('FFFFFFLLLLLLL', -20.18)
    """
    # The ways into each state, as (previous, log transition[previous][state]).
    arrivals: dict[State, list[tuple[State, float]]] = defaultdict(list)
    for previous, row in model.transition.items():
        for state, p in row.items():
            if p > 0:
                arrivals[state].append((previous, log(p)))

    # A path is a pair, (last_state, earlier_path), so extending it copies nothing.
    path: dict[State, Any] = {}
    score: dict[State, float] = {}
    for position, symbol in enumerate(observations):
        if not isinstance(symbol, Hashable):
            raise TypeError(f"{symbol!r:.60} at position {position} is not one symbol")
        new_path, new_score = {}, {}
        for state in model.transition:
            best, best_path = -inf, None
            if position > 0:
                for previous, log_transition in arrivals[state]:
                    candidate = score[previous] + log_transition
                    if candidate > best:
                        best, best_path = candidate, path[previous]
            elif model.start.get(state, 0) > 0:
                best = log(model.start[state])
            emission = 1 if symbol is None else model.emission[state].get(symbol, 0)
            new_score[state] = best + log(emission) if emission > 0 else -inf
            new_path[state] = (state, best_path)
        path, score = new_path, new_score

        if max(score.values()) == -inf:  # every path has died: say why
            known = list(dict.fromkeys(chain(*model.emission.values())))
            what = f"symbol {symbol!r} at position {position}"
            if symbol in known:
                raise ValueError(f"no path can produce {what}")
            raise ValueError(f"unknown {what}; known ones include {known[:8]}")

    if not score:  # no observations
        return [], 0.0
    last = max(score, key=lambda state: score[state])
    states, link = [], path[last]
    while link is not None:
        state, link = link
        states.append(state)
    return states[::-1], score[last]


def log_joint(
    model: HMM, states: Iterable[State], observations: Iterable[Symbol]
) -> float:
    """Return log P(states, observations) for any path: -inf if it cannot happen.

    Adds the logs of one transition and one emission per symbol.

    >>> round(exp(log_joint(urns(), "121", "RBR")), 4)  # 1/3*1/2 * .6*2/3 * .5*1/2
    0.0167
    """
    path, symbols = _paired(states, observations)
    score, die = 0.0, model.start
    for position, (state, symbol) in enumerate(zip(path, _checked(model, symbols))):
        _check_state(model, state, f" at position {position}")
        score += _log(die.get(state, 0))
        score += _log(_emission(model, state, symbol))
        die = model.transition[state]
    return score


def _paired(
    states: Iterable[State], observations: Iterable[Symbol]
) -> tuple[list[State], list[Symbol]]:
    path, symbols = list(states), list(observations)
    if len(path) != len(symbols):
        raise ValueError(f"{len(path)} states but {len(symbols)} observations")
    return path, symbols


def _checked(model: HMM, observations: Iterable[Symbol]) -> Iterator[Symbol]:
    """Yield the observations, refusing any symbol that the model does not list."""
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


def _arrivals(model: HMM) -> dict[State, dict[State, Probability]]:
    """Return the transitions that can happen, as arrivals[state][previous]."""
    arrivals: dict[State, Any] = {state: {} for state in model.transition}
    for previous, row in model.transition.items():
        for state, p in row.items():
            if p > 0:
                arrivals[state][previous] = p
    return arrivals


# The table one fills in by hand -------------------------------------------------------


def trellis(
    model: HMM, observations: Iterable[Symbol], combine: Callable[..., Any] = max
) -> list[dict[State, Probability]]:
    """Return a column of plain products per symbol. Fractions stay exact.

        column[state] = combine over previous of
                            (table[-1][previous] * transition[previous][state])
                        * emission[state][symbol]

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
                ways = list(_ways(table[-1], arrivals[state]).values())
            emission = _emission(model, state, symbol)
            column[state] = cell = combine(ways or [zero]) * emission
            tiny = isinstance(cell, float) and cell < sys.float_info.min
            if tiny and ways and emission > 0:
                raise ValueError(
                    f"the product for state {state!r} underflows at position "
                    f"{position}: use viterbi or forward, which work in logs"
                )
        table.append(column)
    return table


def _ways(column: Die, arrivals: Die) -> dict[State, Probability]:
    """Return column[previous] * transition, for each possible way into one state."""
    return {
        previous: column[previous] * transition
        for previous, transition in arrivals.items()
        if column[previous] > 0
    }


def format_trellis(
    model: HMM, observations: Iterable[Symbol], combine: Callable[..., Any] = max
) -> str:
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
    columns = []
    starred = max(table[-1], key=lambda state: table[-1][state])
    for position in reversed(range(len(table))):  # follow the pointers back
        texts, pointers = [str(symbols[position])], {}
        for state, p in table[position].items():
            text = f"{p:.4g}" if isinstance(p, float) else str(p)
            if combine is max and p > 0 and position > 0:
                ways = _ways(table[position - 1], arrivals[state])
                pointers[state] = max(ways, key=lambda previous: ways[previous])
                text += f" ({pointers[state]})"
            if combine is max and p > 0 and state == starred:
                text += " *"
            texts.append(text)
        columns.append(texts)
        starred = pointers.get(starred)
    columns.append(["", *map(str, model.transition)])
    padded = [[t.ljust(max(map(len, texts))) for t in texts] for texts in columns]
    return "\n".join("  ".join(row).rstrip() for row in zip(*reversed(padded)))


# Which model? -------------------------------------------------------------------------

# How often each row's outcomes came up: counts["start"][state],
# counts["transition", previous][state] and counts["emission", state][symbol].
_Counts: TypeAlias = defaultdict[Any, defaultdict[Any, float]]


def estimate(
    *runs: tuple[Iterable[State], Iterable[Symbol]],
    pseudocount: Probability = 0,
    states: Iterable[State] = (),
    symbols: Iterable[Symbol] = (),
) -> HMM:
    """Return the model counted from (states, observations) pairs.

        P(outcome) = (its count + pseudocount) / the sum of those over its row

    `states` and `symbols` declare ones that the data may lack. A row with no data
    is uniform. Costs one step per symbol, and one per cell of the three tables.

    >>> estimate(("FFFFFL", "131566")).transition
    {'F': {'F': 0.8, 'L': 0.2}, 'L': {'F': 0.5, 'L': 0.5}}
    """
    _check_amount("pseudocount", pseudocount)
    states, symbols = list(states), list(symbols)
    counts: _Counts = defaultdict(lambda: defaultdict(int))
    for number, run in enumerate(runs):
        with _naming(f"run {number}"):
            if isinstance(run, str) or len(pair := tuple(run)) != 2:
                raise TypeError(f"{run!r:.60} is not a (states, observations) pair")
            path, observations = _paired(*pair)
            row: Any = "start"
            for position, (state, symbol) in enumerate(zip(path, observations)):
                if state is None:
                    raise ValueError(f"the state at position {position} is None")
                counts[row][state] += 1
                counts["emission", state][symbol] += 1
                row = ("transition", state)
        states += path
        symbols += observations
    symbols = [symbol for symbol in symbols if symbol is not None]
    if not counts or not symbols:
        raise ValueError("nothing to train on: there are no observations")
    any_state, any_symbol = _fair_die(states), _fair_die(symbols)
    uniform = HMM(
        start=any_state,
        transition=dict.fromkeys(any_state, any_state),
        emission=dict.fromkeys(any_state, any_symbol),
    )
    return _recounted(uniform, counts, pseudocount)


def _fair_die(outcomes: list[Any]) -> Die:
    return dict.fromkeys(outcomes, 1 / len(set(outcomes)))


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


@contextmanager
def _naming(place: str) -> Iterator[None]:
    """Say which of several arguments an error is about."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (f"{place}: {error}",)
        raise


# The demo -----------------------------------------------------------------------------


def _print_aligned(**lines: Iterable[str]) -> None:
    texts = {label: "".join(line) for label, line in lines.items()}
    for at in range(0, len(texts["rolls"]), 60):
        for label, text in texts.items():
            print(f"{label:10}{text[at : at + 60]}")
        print()


def _demo(seed: int) -> None:
    rng = random.Random(seed)
    path, log_p = viterbi(urns(), "RBR")
    print("Three urns gave red, blue, red. The Viterbi table, best path starred:\n")
    print(format_trellis(urns(), "RBR"), end="\n\n")
    print(("".join(path), round(exp(log_p), 4)))

    print(f"\nA casino's fair (F) and loaded (L) dice, with --seed {seed}:\n")
    hidden, rolls = sample(casino(), 300, rng, first="F")
    inferred, _ = viterbi(casino(), rolls)
    _print_aligned(rolls=rolls, hidden=hidden, inferred=inferred)
    print(sum(a == b for a, b in zip(hidden, inferred)), "of 300 agree.")

    model = casino(0.1, 0.2)
    hidden, rolls = sample(model, 10_000, rng, first="F")
    counted = estimate((hidden, rolls))
    print("\n10,000 steps of casino(0.1, 0.2), as counted (and expected):\n")
    for state, other in ("FL", "LF"):
        rows = [(f"rolls {face}", "emission", face) for face in "123456"]
        for label, table, key in [*rows, (f"goes to {other}", "transition", other)]:
            got, due = (getattr(m, table)[state][key] for m in (counted, model))
            print(f"{state} {label:10}{got:.3f} ({due:.3f})")
    print(f"time in F   {hidden.count('F') / len(hidden):.3f} ({2 / 3:.3f})")


def _main() -> None:
    parser = argparse.ArgumentParser(description="Show a demo, or decode casino rolls.")
    parser.add_argument("rolls", nargs="*", help="faces 1 to 6, such as 3 1 6 or 3,1,6")
    parser.add_argument("--seed", type=int, metavar="N", help="repeat a demo run")
    options = parser.parse_intermixed_args()
    if not options.rolls:
        _demo(random.randrange(10_000) if options.seed is None else options.seed)
        return
    rolls = "".join("".join(options.rolls).replace(",", " ").split())
    if not rolls:
        parser.error("no rolls given")
    try:
        inferred, log_p = viterbi(casino(), rolls)
    except ValueError as error:
        parser.error(str(error))
    _print_aligned(rolls=rolls, inferred=inferred)
    print(f"F is fair, L is loaded. log P(rolls, inferred) = {log_p:.2f}")


if __name__ == "__main__":
    _main()
