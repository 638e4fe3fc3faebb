"""The posterior of the true tags, from the tokens and their given and verified tags.

Out-of-fold taggers learn the given tags, and the noise model turns their predictions into a baseline. Neither
depends on the verified sentences, so a verdict refits only the `Correction` of that baseline.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from duti.label_types.tokens.model.chain import Chain
from duti.label_types.tokens.model.corpus import UNKNOWN, Corpus
from duti.label_types.tokens.model.correction import CorrectionInputs, build_effects
from duti.label_types.tokens.model.features import (
    IndicatorFeatures,
    list_given_tag_groups,
    list_lexical_groups,
)
from duti.label_types.tokens.model.noise import compute_baseline
from duti.label_types.tokens.model.taggers import TokenSample, assign_folds, predict_out_of_fold
from duti.label_types.tokens.scheme import OUTSIDE, TagScheme
from duti.utils.arrays import Floats, Ints, Matrix

LEXICAL_PENALTY, VECTOR_PENALTY = 1.0, 0.1  # of the taggers
# The standard deviations of the priors of the correction's weights, in log odds. A token has about twenty
# lexical features, ten of given tags, and a vector of norm 1.
LEXICAL_STD, GIVEN_TAG_STD, VECTOR_STD, INTERCEPT_STD = 0.1, 0.2, 2.5, 2.0
MAX_LOG_ODDS = 30.0  # of the evidence
BATCH_CELLS = 300_000  # tokens times tags; bounds the memory of temporary arrays


@dataclass(frozen=True, eq=False)
class TagPosterior:
    """The distribution of the true tags. Verified sentences are predicted like any other."""

    marginals: Floats  # shape (tokens, tags)
    sentence_probability: Floats  # that any given tag of the sentence is wrong


class TokenModel:
    """The model of one corpus.

    `given` has each token's tag code or `UNKNOWN`. Each of `groupings` has a group index for each sentence,
    such as its source.
    """

    def __init__(
        self,
        corpus: Corpus,
        scheme: TagScheme,
        given: Ints,
        vectors: Floats | None,
        groupings: Sequence[Ints],
        seed: int,
    ) -> None:
        self.corpus, self.scheme, self.given = corpus, scheme, given
        groupings = [groups[corpus.index.sentence_indices] for groups in groupings]
        outside_code = scheme.codes.get(OUTSIDE, len(scheme.tags))
        self._effects = build_effects(scheme, outside_code)
        self._transitions = np.where(self._find_allowed_transitions(), 0, -np.inf)
        self._lexical = IndicatorFeatures.from_groups(list_lexical_groups(corpus))
        self._given_tags = IndicatorFeatures.from_groups(
            [*list_given_tag_groups(corpus, given, outside_code), *groupings]
        )
        self._vectors = np.zeros((len(given), 0), np.float16) if vectors is None else vectors

        rng = np.random.default_rng(seed)
        sample = TokenSample.draw(corpus, given, len(scheme.tags), rng)
        self._predictions = self._run_taggers(sample, rng)
        self._baseline = compute_baseline(self._predictions, given, sample, groupings)

    def compute_posterior(self, true_tags: Ints) -> TagPosterior:
        """Return the posterior, given the tag codes of the verified sentences and `UNKNOWN` elsewhere."""
        index, correction = self.corpus.index, None
        # A trusted sentence may have a transition that integer tags never have in the table.
        chain = Chain(index, self.given)
        is_valid = np.isfinite(chain.compute_scores(true_tags, self._baseline, self._transitions, 0))
        verified = np.flatnonzero(is_valid & (index.sum_by_sentence(true_tags != UNKNOWN) > 0))
        if len(verified):
            correction = self._build_inputs(verified).fit_correction(true_tags[index.select(verified)[1]])
        marginals, probability = [], np.zeros(len(index.lengths))
        for sentences in self._split_batches():
            inputs = self._build_inputs(sentences)
            chain, potentials = inputs.chain, inputs.compute_potentials(correction)
            posterior = chain.compute_posterior(*potentials)
            log_correct = chain.compute_scores(chain.given, *potentials) - posterior.log_partition
            marginals.append(posterior.marginals.astype(np.float32))
            probability[sentences] = -np.expm1(np.minimum(log_correct, 0))
        return TagPosterior(np.concatenate(marginals), probability)

    def decode_tags(self, marginals: Floats, margin: float) -> Ints:
        """Return the valid tags with the fewest expected errors, if changing a given tag costs `margin`."""
        tags = []
        for sentences in self._split_batches():
            index, tokens = self.corpus.index.select(sentences)
            given = self.given[tokens]
            scores = marginals[tokens] + margin * (given[:, None] == np.arange(marginals.shape[1]))
            tags.append(Chain(index, given).decode_tags(scores, self._transitions))
        return np.concatenate(tags)

    def _find_allowed_transitions(self) -> np.ndarray:
        """Return the scheme's transitions. Integers may hide a scheme, so they keep to the given ones."""
        if not all(tag.removeprefix("-").isdecimal() for tag in self.scheme.tags):
            return self.scheme.allowed_transitions
        is_allowed, tokens = np.zeros_like(self.scheme.allowed_transitions), self.given != UNKNOWN
        previous, following = (self.corpus.index.shift(self.given, offset, -1)[tokens] for offset in (-1, 1))
        is_allowed[previous, self.given[tokens]] = is_allowed[self.given[tokens], following] = True
        # The commonest tag is taken to be O, which can fill a sentence of any length.
        commonest = np.array([np.bincount(self.given[tokens]).argmax(), -1])
        is_allowed[np.ix_(commonest, commonest)] = True
        return is_allowed

    def _run_taggers(self, sample: TokenSample, rng: np.random.Generator) -> Floats:
        """Return each tagger's log probabilities, shape (taggers, tags, tokens)."""
        corpus = self.corpus
        sentence_folds = assign_folds(corpus.duplicate_groups, rng)[corpus.index.sentence_indices]
        word_folds = assign_folds(corpus.encode_words([word.lower() for word in corpus.words]), rng)
        views: list[tuple[Callable[[Ints], Matrix], float]] = [(self._lexical.build_matrix, LEXICAL_PENALTY)]
        if self._vectors.size:
            views.append((self._vectors.__getitem__, VECTOR_PENALTY))
        predictions = [predict_out_of_fold(*view, sample, sentence_folds) for view in views]
        # A dictionary or a model tags a word consistently, which only a tagger that never saw it can doubt.
        return np.stack([*predictions, predict_out_of_fold(*views[-1], sample, word_folds)])

    def _split_batches(self) -> Iterator[Ints]:
        batches = self.corpus.index.split_batches(BATCH_CELLS // len(self.scheme.tags))
        return (sentences for sentences in batches if self.corpus.index.lengths[sentences].any())

    def _build_inputs(self, sentences: Ints) -> CorrectionInputs:
        index, tokens = self.corpus.index.select(sentences)
        given, baseline = self.given[tokens], self._baseline[tokens]
        evidence = np.dstack([baseline, self._predictions[..., tokens].T])
        # A token with no given tag has no kind of error, so its evidence is not used.
        evidence -= evidence[np.arange(len(tokens)), given][:, None]
        features = [
            LEXICAL_STD * self._lexical.build_matrix(tokens),
            GIVEN_TAG_STD * self._given_tags.build_matrix(tokens),
            sparse.csr_array(np.full((len(tokens), 1), INTERCEPT_STD, np.float32)),
        ]
        return CorrectionInputs(
            Chain(index, given),
            self._effects,
            self._transitions,
            baseline,
            evidence.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS),
            sparse.hstack(features, format="csr"),
            VECTOR_STD * self._vectors[tokens].astype(np.float32),
        )
