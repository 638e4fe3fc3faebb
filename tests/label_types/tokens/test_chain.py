"""Inference in the chain, against enumeration of every sequence."""

from itertools import pairwise, product

import numpy as np
from scipy.special import logsumexp

from duti.label_types.tokens.model.chain import Chain
from duti.label_types.tokens.model.corpus import SentenceIndex

RNG = np.random.default_rng(0)
INDEX, GIVEN = SentenceIndex(np.array([3, 0, 1, 4])), RNG.integers(3, size=8)
SCORES, TRANSITIONS = RNG.normal(size=(8, 3)), RNG.normal(size=(4, 4))
TRANSITIONS[[0, 3], 2] = -np.inf


def enumerate_scores(tokens, persistence):
    """Return every sequence of tags for `tokens`, with its score and its count of persisting errors."""
    sequences = np.array([*product(range(3), repeat=len(tokens))])
    is_wrong = sequences != GIVEN[tokens]
    counts = (is_wrong[:, 1:] & is_wrong[:, :-1]).sum(axis=1)
    transition_scores = [sum(TRANSITIONS[pair] for pair in pairwise([3, *tags, 3])) for tags in sequences]
    return sequences, SCORES[tokens, sequences].sum(axis=1) + transition_scores + persistence * counts, counts


def test_posterior_equals_enumeration():
    posterior = Chain(INDEX, GIVEN).compute_posterior(SCORES, TRANSITIONS, 0.7)
    transition_counts, persistence_count = np.zeros((4, 4)), 0
    for sentence in (0, 2, 3):
        tokens = INDEX.select(np.array([sentence]))[1]
        sequences, scores, counts = enumerate_scores(tokens, 0.7)
        probabilities = np.exp(scores - logsumexp(scores))
        assert np.isclose(posterior.log_partition[sentence], logsumexp(scores))
        assert np.allclose(posterior.marginals[tokens], np.tensordot(probabilities, np.eye(3)[sequences], 1))
        persistence_count += probabilities @ counts
        for tags, probability in zip(sequences, probabilities, strict=True):
            np.add.at(transition_counts, ([3, *tags], [*tags, 3]), probability)
    assert np.allclose(posterior.transition_counts, transition_counts)
    assert np.isclose(posterior.persistence_count, persistence_count)


def test_decoded_tags_have_the_highest_score():
    chain = Chain(INDEX, GIVEN)
    decoded_scores = chain.compute_scores(chain.decode_tags(SCORES, TRANSITIONS), SCORES, TRANSITIONS, 0)
    for sentence in (0, 2, 3):
        tokens = INDEX.select(np.array([sentence]))[1]
        assert np.isclose(decoded_scores[sentence], enumerate_scores(tokens, 0)[1].max())
