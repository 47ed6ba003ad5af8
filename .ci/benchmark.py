"""Time hmm_ref beside NLTK and hmmlearn, after checking that they agree.

From the project's root:

    pip install hmmlearn nltk
    python .ci/benchmark.py

Each ratio is the peer's CPU time over hmm_ref's, so above 1 hmm_ref is faster.
The two take turns, and the median of nine rounds counts. A peer's model is built
beforehand; its conversion of symbols to integers is timed. The exit status is 1
if a figure misses its target.
"""

import math
import platform
import random
import statistics
import sys
import time
import tracemalloc
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from hmmlearn.hmm import CategoricalHMM
from nltk.probability import DictionaryConditionalProbDist, DictionaryProbDist
from nltk.tag.hmm import HiddenMarkovModelTagger

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from hmm_ref import HMM, baum_welch, casino, log_joint, log_likelihood, sample, viterbi


def symbols_of(model):
    return sorted({symbol for die in model.emission.values() for symbol in die})


class Nltk:
    """A model in NLTK's form."""

    def __init__(self, model):
        def table(rows):
            return DictionaryConditionalProbDist(
                {state: DictionaryProbDist(row) for state, row in rows.items()}
            )

        self.tagger = HiddenMarkovModelTagger(
            symbols_of(model),
            list(model.transition),
            table(model.transition),
            table(model.emission),
            DictionaryProbDist(model.start),
        )

    def viterbi(self, observations):
        return self.tagger.best_path(observations)

    def log_likelihood(self, observations):
        untagged = [(symbol, None) for symbol in observations]
        return self.tagger.log_probability(untagged) * math.log(2)


class Hmmlearn:
    """A model in hmmlearn's form."""

    def __init__(self, model):
        self.states, symbols = list(model.transition), symbols_of(model)
        self.codes = {symbol: code for code, symbol in enumerate(symbols)}

        def matrix(rows, columns):
            return np.array([[rows[s].get(c, 0) for c in columns] for s in self.states])

        self.hmm = CategoricalHMM(len(self.states), n_features=len(symbols))
        self.hmm.startprob_ = np.array([model.start.get(s, 0) for s in self.states])
        self.hmm.transmat_ = matrix(model.transition, self.states)
        self.hmm.emissionprob_ = matrix(model.emission, symbols)

    def coded(self, observations):
        return np.array([self.codes[symbol] for symbol in observations]).reshape(-1, 1)

    def viterbi(self, observations):
        _, path = self.hmm.decode(self.coded(observations))
        return [self.states[code] for code in path.tolist()]

    def log_likelihood(self, observations):
        return self.hmm.score(self.coded(observations))


def random_model(size, successors, rng):
    def die(outcomes):
        weights = {outcome: 0.1 + rng.random() for outcome in outcomes}
        total = sum(weights.values())
        return {outcome: weight / total for outcome, weight in weights.items()}

    states = range(size)
    return HMM(
        die(states),
        {state: die(rng.sample(states, successors)) for state in states},
        {state: die("abcdefgh") for state in states},
    )


def cpu_time(job, repeats=1):
    began = time.process_time()
    for _ in range(repeats):
        job()
    return (time.process_time() - began) / repeats


def time_ratio(theirs, ours, rounds=9):
    """Time two jobs in turns, so that drift in the machine's speed cancels out."""
    jobs = [(job, math.ceil(0.05 / cpu_time(job))) for job in (theirs, ours)]
    times = [[cpu_time(job, repeats) for job, repeats in jobs] for _ in range(rounds)]
    return statistics.median(their_time / our_time for their_time, our_time in times)


def compare(function, model, observations, peer):
    ours = partial(function, model, observations)
    theirs = partial(getattr(peer(model), function.__name__), observations)
    if function is viterbi:  # paths may tie, so compare their scores
        expected, got = log_joint(model, theirs(), observations), ours()[1]
    else:
        expected, got = theirs(), ours()
    if not math.isclose(expected, got, rel_tol=1e-6):  # NLTK keeps 32-bit floats
        sys.exit(f"{peer.__name__} gives {expected}, but {function.__name__} {got}")
    return time_ratio(theirs, ours)


def figures():
    """Yield (description, figure, lowest allowed, highest allowed)."""
    rng = random.Random(1)
    dense, sparse = random_model(16, 16, rng), random_model(1500, 3, rng)
    for function, name, model, length, floors in [
        (viterbi, "casino", casino(), 100, {Nltk: 3.5, Hmmlearn: 1}),
        (viterbi, "casino", casino(), 20_000, {Nltk: 3.5, Hmmlearn: 0}),
        (viterbi, "16 dense states", dense, 2000, {Nltk: 2, Hmmlearn: 0}),
        (viterbi, "1,500 sparse states", sparse, 200, {Hmmlearn: 2}),
        (log_likelihood, "casino", casino(), 10_000, {Nltk: 3, Hmmlearn: 0}),
    ]:
        _, observations = sample(model, length, rng)
        for peer, floor in floors.items():
            work = f"{function.__name__}, {name}, {length:,} steps: {peer.__name__}"
            yield work, compare(function, model, observations, peer), floor, math.inf

    _, rolls = sample(casino(), 50_000, rng)
    training = baum_welch(casino(), rolls, tolerance=0)
    update, score = partial(next, training), partial(log_likelihood, casino(), rolls)
    yield "baum_welch, one update / log_likelihood", time_ratio(update, score), 0, 8

    _, rolls = sample(casino(), 1_000_000, rng)
    whole = partial(viterbi, casino(), rolls)
    half = partial(viterbi, casino(), rolls[:500_000])
    yield "viterbi, time of 1,000,000 rolls / 500,000", time_ratio(whole, half), 0, 2.6
    tracemalloc.start()
    whole()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    yield "viterbi, 1,000,000 rolls: peak bytes a roll", peak / len(rolls), 0, 150


def main():
    print(f"Python {platform.python_version()} on {platform.machine()}", end=", ")
    print(f"NLTK {version('nltk')}, hmmlearn {version('hmmlearn')}")
    missed = False
    for work, figure, lowest, highest in figures():
        met = lowest <= figure <= highest
        note = "" if met else f"  MISSED: should be {lowest} to {highest}"
        print(f"{work:52}{figure:7.3g}{note}", flush=True)
        missed = missed or not met
    return missed


if __name__ == "__main__":
    sys.exit(main())
