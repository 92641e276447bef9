import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import normalized_mutual_info_score
from sklearn.utils.estimator_checks import check_estimator

from otpdag import TopicModel, load
from otpdag.topics.embedding import embed
from otpdag.topics.words import unicode_words

TEXTS = ["Cats purr; dogs bark", "Taxes, laws and votes"] * 10


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("猫 狗 鱼 宠物", ["猫", "狗", "鱼", "宠物"]),
        ("我们喜欢音乐", ["我们", "喜欢", "音乐"]),
        ("İzmir izmir STRASSE Straße", ["izmir", "izmir", "strasse", "strasse"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("cafe\u0301 CAFÉ l’été, 2024", ["café", "café", "été"]),
    ],
)
def test_words_in_any_script(text, words):
    assert unicode_words(text) == words


@pytest.mark.stops_early
def test_texts_give_the_model_of_their_counts_and_a_file_keeps_the_vocabulary():
    model = TopicModel(2, stop_words=["AND", "bark"], max_steps=10, random_state=0).fit(TEXTS)
    assert model.vocabulary_ == ["cats", "dogs", "laws", "purr", "taxes", "votes"]
    counts = np.tile([[1, 1, 0, 1, 0, 0], [0, 0, 1, 0, 1, 1]], (10, 1))
    np.testing.assert_allclose(model.components_, TopicModel(2, max_steps=10, random_state=0).fit(counts).components_)
    model.save("model")
    np.testing.assert_allclose(load("model").transform(["PURR, cats and dogs!"]), model.transform(counts[:1]))
    assert {frozenset(each) for each in model.top_words(3)} == {
        frozenset(model.vocabulary_[i] for i in row.nonzero()[0]) for row in counts
    }


@pytest.mark.stops_early
def test_a_users_tokenizer_is_passed_again():
    def by_comma(text):
        return text.split(", ")

    model = TopicModel(2, tokenizer=by_comma, max_steps=3).fit(TEXTS)
    model.save("model")
    with pytest.raises(ValueError, match="tokenizer=..."):
        load("model").transform(TEXTS)
    assert (load("model", tokenizer=by_comma).transform(TEXTS) == model.transform(TEXTS)).all()


def test_embeddings_settle_documents_that_words_leave_in_doubt():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    counts = rng.multinomial(3, (np.kron(np.eye(3), np.ones(10)) / 20 + 1 / 60)[labels])
    embeddings = np.eye(3, 8)[labels] + rng.normal(0, 0.2, (600, 8))
    plain, guided = (TopicModel(3, max_steps=40, random_state=0) for _ in range(2))
    shares = guided.fit_transform(counts, embeddings=embeddings)
    agreement = [normalized_mutual_info_score(labels, each.argmax(1)) for each in (plain.fit_transform(counts), shares)]
    assert agreement[0] < 0.5 and agreement[1] > 0.7
    guided.save("model")
    np.testing.assert_allclose(load("model").transform(counts[:5], embeddings[:5]), shares[:5], atol=1e-5)


@pytest.mark.stops_early
def test_an_encoder_loads_from_a_folder_and_is_cached(monkeypatch, tmp_path):
    from sentence_transformers import SentenceTransformer, models

    monkeypatch.setattr("otpdag.topics.embedding.user_cache_path", lambda name: tmp_path / "cache")
    encoder = SentenceTransformer(modules=[models.BoW(["cats", "dogs", "laws", "votes"])], device="cpu")
    encoder.save("encoder", create_model_card=False)
    model = TopicModel(2, encoder="encoder", max_steps=10, random_state=0).fit(TEXTS)
    model.save("model")
    monkeypatch.setattr("otpdag.topics.embedding._load", None)
    np.testing.assert_allclose(embed(TEXTS, "encoder"), encoder.encode(TEXTS))
    assert sorted(load("model").transform(TEXTS).argmax(1)[:2]) == [0, 1]


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks():
    results = check_estimator(TopicModel(2, max_steps=2, n_init=1), on_fail=None)
    assert (
        len(results) > 40
        and {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    )


@pytest.mark.stops_early
def test_texts_and_stop_words_may_come_in_any_container():
    texts = pd.Series(["red green blue", "red cat dog", "green dog"], dtype="string")
    for given, stop_words in ((texts.values, pd.Series(["red", "cat"])), (texts.unique(), np.array(["red", "cat"]))):
        assert TopicModel(2, stop_words=stop_words, max_steps=1).fit(given).vocabulary_ == ["blue", "dog", "green"]
