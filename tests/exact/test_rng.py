import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tabdet.exact import rng
from tabdet.exact.compiler import kernel
from tabdet.exact.rng import mix

COUNTER = torch.arange(50_000)


def mix_with_big_integers(word):
    word %= 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


@kernel
def mix_in_a_kernel(word):
    return mix(word)


@given(st.integers(-(2**63), 2**63 - 1))
def test_mix_equals_unsigned_integer_arithmetic(word):
    assert mix(torch.tensor([word])).item() % 2**64 == mix_with_big_integers(word)
    assert mix_in_a_kernel(word) % 2**64 == mix(word) % 2**64 == mix_with_big_integers(word)


def test_streams_are_uniform_and_unrelated():
    names = [(0, "a"), (1, "a"), (0, "b"), (0, "a", 1), (0, "a", 1, 0), (0, "a", 10)]
    draws = np.stack([rng.uniform(rng.stream(*name), COUNTER).numpy() for name in names])
    assert min(stats.kstest(row, "uniform").pvalue for row in draws) > 1e-3
    assert abs(np.corrcoef(draws) - np.eye(len(names))).max() < 0.02
    assert abs(np.corrcoef(draws[0, 1:], draws[0, :-1])[0, 1]) < 0.02


def test_shuffle_follows_the_keys_not_their_positions():
    keys, source = COUNTER[:100], rng.stream(0, "shuffle")
    order = keys[rng.shuffled(source, keys)]
    assert torch.equal(keys.flip(0)[rng.shuffled(source, keys.flip(0))], order)
    assert sorted(order.tolist()) == keys.tolist() != order.tolist()


def test_choice_has_the_asked_rate():
    source, keys = rng.stream(0, "choice"), mix(COUNTER)
    assert abs(rng.is_chosen(source, keys, rng.threshold_for(0.3)).sum() - 15_000) < 400
    assert rng.is_chosen(source, keys, rng.threshold_for(1.0)).all()
