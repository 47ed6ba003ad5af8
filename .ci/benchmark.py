"""Time hmm_ref beside NLTK and hmmlearn, after checking that they agree.

From the project's root:

    pip install hmmlearn nltk
    python .ci/benchmark.py

Each ratio is the peer's CPU time over hmm_ref's, so above 1 hmm_ref is faster.
A peer runs in the fastest of its forms: NLTK's best_path or best_path_simple, on
rows stored as logs; hmmlearn's "log" or "scaling". hmmlearn gets all the sequences
in one call. The two take turns, and the median of nine rounds counts. A peer's
model is built beforehand; hmmlearn's conversion of symbols to integers is timed.
A Baum-Welch update is timed as one of a run, for the peers too, and sampling against
a fresh random.choices per word. NLTK has no posterior, so its forward and backward
tables are multiplied. The exit status is 1 if a figure misses its target.
"""

import gc
import io
import logging
import math
import platform
import random
import statistics
import sys
import time
import tracemalloc
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path

import numpy as np
from hmmlearn.hmm import CategoricalHMM
from nltk.probability import DictionaryConditionalProbDist, DictionaryProbDist
from nltk.tag.hmm import HiddenMarkovModelTagger, HiddenMarkovModelTrainer

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from hmm_ref import (
    HMM,
    baum_welch,
    casino,
    log_joint,
    log_likelihood,
    posterior,
    sample,
    viterbi,
)


def symbols_of(model):
    """Keep the model's order: sorting would slow NLTK's search for common words."""
    return list(dict.fromkeys(chain(*model.emission.values())))


def untagged(sequences):
    return [[(symbol, None) for symbol in seen] for seen in sequences]


class Nltk:
    """A model in NLTK's form."""

    DECODERS, FORMS = ["best_path", "best_path_simple"], [None]
    RUN = 5  # updates that share one set-up

    def __init__(self, model, form):
        def die(row):
            logs = {outcome: math.log2(p) for outcome, p in row.items() if p > 0}
            return DictionaryProbDist(logs, log=True)

        def table(rows):
            return DictionaryConditionalProbDist({s: die(rows[s]) for s in rows})

        self.tagger = HiddenMarkovModelTagger(
            symbols_of(model),
            list(model.transition),
            table(model.transition),
            table(model.emission),
            die(model.start),
        )
        self.form = form

    def viterbi(self, sequences):
        return list(map(getattr(self.tagger, self.form), sequences))

    def log_likelihood(self, sequences):
        return sum(map(self.tagger.log_probability, untagged(sequences))) * math.log(2)

    def posterior(self, sequences):
        tables = []
        for seen in untagged(sequences):
            logs = self.tagger._forward_probability(seen)
            logs += self.tagger._backward_probability(seen)
            weights = np.exp2(logs - logs.max(axis=1, keepdims=True))
            tables.append(weights / weights.sum(axis=1, keepdims=True))
        return np.concatenate(tables)

    def train(self, sequences, updates):
        with redirect_stdout(io.StringIO()):
            HiddenMarkovModelTrainer().train_unsupervised(
                untagged(sequences),
                model=self.tagger,
                max_iterations=updates,
                convergence_logprob=0,
            )

    def moves(self):
        rows = self.tagger._transitions
        return [rows[a].prob(b) for a in rows for b in rows]


class Hmmlearn:
    """A model in hmmlearn's form."""

    DECODERS = FORMS = ["log", "scaling"]
    RUN = 50

    def __init__(self, model, form):
        self.states, symbols = list(model.transition), symbols_of(model)
        self.codes = {symbol: code for code, symbol in enumerate(symbols)}

        def matrix(rows, columns):
            return np.array([[rows[s].get(c, 0) for c in columns] for s in self.states])

        self.hmm = CategoricalHMM(
            len(self.states),
            n_features=len(symbols),
            implementation=form,
            init_params="",
            n_iter=self.RUN,
            tol=-math.inf,
        )
        self.hmm.startprob_ = np.array([model.start.get(s, 0) for s in self.states])
        self.hmm.transmat_ = matrix(model.transition, self.states)
        self.hmm.emissionprob_ = matrix(model.emission, symbols)

    def batched(self, sequences):
        lengths = list(map(len, sequences))
        codes = map(self.codes.__getitem__, chain.from_iterable(sequences))
        return np.fromiter(codes, int, sum(lengths)).reshape(-1, 1), lengths

    def viterbi(self, sequences):
        _, codes = self.hmm.decode(*self.batched(sequences))
        states = iter([self.states[code] for code in codes.tolist()])
        return [list(islice(states, len(seen))) for seen in sequences]

    def log_likelihood(self, sequences):
        return self.hmm.score(*self.batched(sequences))

    def posterior(self, sequences):
        return self.hmm.predict_proba(*self.batched(sequences))

    def train(self, sequences, updates):
        self.hmm.n_iter = updates
        self.hmm.fit(*self.batched(sequences))
        if self.hmm.monitor_.iter != updates:
            sys.exit(f"hmmlearn stopped short of {updates} updates")

    def moves(self):
        return self.hmm.transmat_.ravel()


def random_die(outcomes, rng):
    return scaled({outcome: 0.1 + rng.random() for outcome in outcomes})


def scaled(weights):
    total = sum(weights.values())
    return {outcome: weight / total for outcome, weight in weights.items()}


def linked_model(size, successors, rng):
    states = range(size)
    return HMM(
        random_die(states, rng),
        {state: random_die(rng.sample(states, successors), rng) for state in states},
        {state: random_die("abcdefgh", rng) for state in states},
    )


def dense_model(dice, rng):
    moves = {state: random_die(dice, rng) for state in dice}
    return HMM(random_die(dice, rng), moves, dice)


def cpg_model(rng):
    """Each base has a state inside a CpG island and one outside, which emit only it."""
    return dense_model(
        {base + side: {base: 1} for side in "+-" for base in "ACGT"}, rng
    )


def tagger_model(rng):
    """17 tags and 5,000 words, by Zipf's law. Nine words in ten have 1 or 2 tags.

    As in a model from `estimate`, the tags are strings and every cell is listed.
    """
    words = [f"word{rank}" for rank in range(1, 5001)]
    weights = {f"tag{number}": dict.fromkeys(words, 0) for number in range(17)}
    for rank, word in enumerate(words, 1):
        (count,) = rng.choices([1, 2, 3, 4], [60, 30, 7, 3])
        for tag in rng.sample(list(weights), count):
            weights[tag][word] = 1 / (rank * count)
    return dense_model({tag: scaled(row) for tag, row in weights.items()}, rng)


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


def compare(function, model, sequences, peer):
    def ours():
        return [function(model, seen) for seen in sequences]

    forms = peer.DECODERS if function is viterbi else peer.FORMS
    calls = [getattr(peer(model, form), function.__name__) for form in forms]
    jobs = [partial(call, sequences) for call in calls]
    for theirs in jobs:
        if function is viterbi:  # paths may tie, so compare their scores
            expected = sum(map(partial(log_joint, model), theirs(), sequences))
            got = sum(log_p for _, log_p in ours())
        elif function is posterior:
            expected = theirs()
            got = [list(column.values()) for column in chain(*ours())]
        else:
            expected, got = theirs(), sum(ours())
        if not np.allclose(expected, got, rtol=1e-6):  # NLTK keeps 32-bit floats
            sys.exit(f"{peer.__name__} gives {expected}, but {function.__name__} {got}")
    return min(time_ratio(theirs, ours) for theirs in jobs)


def compare_updates(model, sequences, peer):
    ratios = []
    for form in peer.FORMS:
        theirs, ours = peer(model, form), baum_welch(model, *sequences, tolerance=0)
        theirs.train(sequences, 1)
        _, (updated, _) = islice(ours, 2)
        moves = [p for row in updated.transition.values() for p in row.values()]
        if not np.allclose(theirs.moves(), moves, rtol=1e-3):
            sys.exit(f"{peer.__name__} learns {theirs.moves()}, but hmm_ref {moves}")
        run = partial(theirs.train, sequences, peer.RUN)
        ratios.append(time_ratio(run, partial(next, ours)) / peer.RUN)
    return min(ratios)


def compare_sampling(model, length):
    def by_choices(rng):
        def roll(die):
            return rng.choices(list(die), die.values())[0]

        row, words = model.start, []
        for _ in range(length):
            state = roll(row)
            words.append(roll(model.emission[state]))
            row = model.transition[state]
        return words

    if by_choices(random.Random(1)) != sample(model, length, random.Random(1))[1]:
        sys.exit("random.choices and sample draw different words from one seed")
    rng = random.Random(1)
    return time_ratio(partial(by_choices, rng), partial(sample, model, length, rng))


def figures():
    """Yield (description, figure, lowest allowed, highest allowed)."""
    rng = random.Random(1)
    dense, sparse = linked_model(16, 16, rng), linked_model(1500, 3, rng)
    cpg, tagger = cpg_model(rng), tagger_model(rng)
    for function, name, model, count, length, floors in [
        (viterbi, "casino", casino(), 1, 20_000, {Nltk: 2, Hmmlearn: 0}),
        (viterbi, "casino", casino(), 200, 100, {Nltk: 2, Hmmlearn: 0}),
        (viterbi, "16 dense states", dense, 1, 2000, {Nltk: 2, Hmmlearn: 0}),
        (viterbi, "CpG", cpg, 1, 5000, {Nltk: 12, Hmmlearn: 0}),
        (viterbi, "tagger", tagger, 100, 20, {Nltk: 4, Hmmlearn: 0}),
        (viterbi, "1,500 sparse states", sparse, 1, 200, {Hmmlearn: 2.5}),
        (log_likelihood, "casino", casino(), 1, 10_000, {Nltk: 11, Hmmlearn: 0}),
        (posterior, "tagger", tagger, 100, 20, {Nltk: 2, Hmmlearn: 0}),
        (baum_welch, "casino", casino(), 1, 10_000, {Nltk: 8, Hmmlearn: 0}),
        (baum_welch, "tagger", tagger, 100, 20, {Nltk: 2, Hmmlearn: 0}),
    ]:
        sequences = [sample(model, length, rng)[1] for _ in range(count)]
        ratio = (
            compare_updates if function is baum_welch else partial(compare, function)
        )
        for peer, floor in floors.items():
            work = f"{function.__name__}, {name}, {count} x {length:,}: {peer.__name__}"
            yield work, ratio(model, sequences, peer), floor, math.inf

    for size, floor in [(2, 10), (17, 0)]:
        dice = {state: random_die(range(20_000), rng) for state in range(size)}
        work = f"sample, 300 words of 20,000, {size} states: choices"
        yield work, compare_sampling(dense_model(dice, rng), 300), floor, math.inf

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
    # The collector stays on, but skips what the peers' imports left in memory.
    # Otherwise walking those objects is billed to whichever job is running.
    gc.freeze()
    np.seterr(over="ignore")  # NLTK's log of 0 is too low for its own 32-bit floats
    logging.disable()  # hmmlearn warns that the tagger has more cells than data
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
