import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from otpdag import TopicModel
from otpdag.topics.embedding import embed
from otpdag.topics.pairs import Pairs
from otpdag.topics.words import unicode_words
from scripts.bench.problems import corpus


@pytest.mark.parametrize("index", [2, 11, 16])
def test_rare_planted_topics_are_found(index):
    case = corpus(index)
    found = TopicModel(len(case.topics), random_state=0).fit(case.counts).components_
    distances = np.sqrt((1 - np.sqrt(case.topics) @ np.sqrt(found).T).clip(0))
    assert distances[linear_sum_assignment(distances)].max() < 0.15


def test_a_corpus_holds_only_its_own_number_of_topics():
    case = corpus(5)
    assert [Pairs(case.counts, 0).has_exactly(size) for size in (4, len(case.topics))] == [False, True]
    assert not Pairs(sparse.csr_array(np.random.default_rng(0).poisson(1.0, (500, 40)) * 1.0), 0).has_exactly(4)


@pytest.mark.parametrize(
    "link", ["https://t.co/Ab1?x=2", "(HTTP://example.org)", "www.example.org", "bit.ly/xyz", "me@example.org"]
)
def test_links_are_not_words(link):
    assert unicode_words(f"cats and/or dogs {link} 東京") == ["cats", "and", "or", "dogs", "東京"]


def test_an_encoder_reads_the_whole_of_a_long_document():
    class Counter:
        max_seq_length = 58

        def tokenizer(self, text, **_):
            return {"offset_mapping": [(place, place + 1) for place in range(0, len(text), 2)]}

        def encode(self, texts):
            return [[np.mean(np.array(text.split()[:58]) == word) for word in "ab"] for text in texts]

    np.testing.assert_allclose(embed(["a " * 60 + "b " * 180, "b"], Counter()), [[0.25, 0.75], [0, 1]], atol=0.01)
