"""Linear taggers that predict each token from a fit that did not see its fold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from duti.label_types.tokens.model.corpus import UNKNOWN, Corpus
from duti.label_types.tokens.model.features import BATCH_TOKENS
from duti.learners.folds import build_training_weights
from duti.learners.linear_model import ClassTarget, DesignMatrix
from duti.utils.arrays import Floats, Ints, Matrix

FOLD_COUNT = 5
MAX_SAMPLE_CELLS = 400_000  # tokens times tags; bounds the time of a fit
MIN_SAMPLE_TOKENS = 30_000
TYPICAL_CURVATURE = 0.02  # of the loss in a token's score; low, since most tokens are easy
MAX_STEPS = 30


@dataclass(frozen=True, eq=False)
class TokenSample:
    """The tokens that the taggers and the noise model are fitted to."""

    tokens: Ints
    given: Ints
    weights: Floats  # the inverse probabilities of being drawn
    tag_count: int

    @classmethod
    def draw(cls, corpus: Corpus, given: Ints, tag_count: int, rng: np.random.Generator) -> "TokenSample":
        """Draw tokens with a `given` tag. Rare tags and rare words are more informative, and likelier."""
        tag_counts, word_counts = (np.bincount(codes)[codes] for codes in (given + 1, corpus.word_indices))
        probability = (given != UNKNOWN) * tag_counts**-0.5 * (0.2 + word_counts**-0.25)
        size = max(MAX_SAMPLE_CELLS // tag_count, MIN_SAMPLE_TOKENS)
        for _ in range(10):  # each rescaling makes up for the probabilities that the last one capped
            probability = np.minimum(probability * size / probability.sum(), 1)
        tokens = np.flatnonzero(rng.random(len(given)) < probability)
        return cls(tokens, given[tokens], (1 / probability[tokens]).astype(np.float32), tag_count)


def assign_folds(groups: Ints, rng: np.random.Generator) -> Ints:
    """Return a random fold for each element, which is equal within each of `groups`."""
    return (rng.permutation(groups.max() + 1) % FOLD_COUNT).astype(np.int8)[groups]


def predict_out_of_fold(
    build_matrix: Callable[[Ints], Matrix], penalty: float, sample: TokenSample, folds: Ints
) -> Floats:
    """Fit a softmax regression for each of the tokens' `folds`. Return log probabilities: (tags, tokens).

    `build_matrix` returns the features of some tokens, shape (tokens, columns).
    """
    matrix, intercept = build_matrix(sample.tokens), np.ones((len(sample.tokens), 1), np.float32)
    if sparse.issparse(matrix):
        columns = sparse.hstack([matrix, sparse.csr_array(intercept)], format="csr").T
    else:
        columns = np.hstack([matrix, intercept]).T
    design = DesignMatrix(columns, np.asarray((columns * columns).mean(axis=1), np.float32))
    labels = (np.arange(sample.tag_count)[:, None] == sample.given).astype(np.float32)
    target = ClassTarget(labels, sample.weights, TYPICAL_CURVATURE)
    fold_weights = build_training_weights(folds[sample.tokens], FOLD_COUNT)
    log_probability = np.empty((sample.tag_count, len(folds)), np.float32)
    for fold, theta in enumerate(design.fit(target, fold_weights, penalty, max_steps=MAX_STEPS)):
        tokens = np.flatnonzero(folds == fold)
        for batch in np.split(tokens, range(BATCH_TOKENS, len(tokens), BATCH_TOKENS)):
            log_probability[:, batch] = log_softmax(
                build_matrix(batch) @ theta[:, :-1].T + theta[:, -1], axis=1
            ).T
    return log_probability
