"""Wrap `TopicModel` as a model that OCTIS (Terragni et al., 2021) can evaluate and optimise."""

from typing import Any

from sklearn.feature_extraction.text import CountVectorizer

from otpdag.errors import MissingExtraError
from otpdag.topics.estimator import TopicModel

try:
    from octis.models.model import AbstractModel
except ImportError as error:
    raise MissingExtraError(
        "This needs OCTIS. Run: pip install gensim scikit-optimize && pip install --no-deps octis"
    ) from error


class OTPDAG(AbstractModel):
    """`TopicModel` behind the interface of an OCTIS model.

    Parameters
    ----------
    num_topics : int, default=10
        The number of topics.
    use_partitions : bool, default=True
        Whether to train on the data set's training split, and also infer the topics of its test split.
    **settings
        Any other argument of `TopicModel`.

    Attributes
    ----------
    hyperparameters : dict
        `num_topics` and the other arguments of `TopicModel`. OCTIS can search over any of them.

    Examples
    --------
    >>> OTPDAG(num_topics=5, random_state=0).hyperparameters["num_topics"]
    5
    """

    def __init__(self, num_topics: int = 10, use_partitions: bool = True, **settings: Any) -> None:
        super().__init__()
        # OCTIS accepts a search space only over names that are already here.
        defaults = {
            name: value for name, value in TopicModel(**settings).get_params().items() if name != "n_components"
        }
        self.hyperparameters, self.use_partitions = {**defaults, "num_topics": num_topics}, use_partitions

    def partitioning(self, use_partitions: bool) -> None:
        self.use_partitions = use_partitions

    def train_model(
        self, dataset: Any, hyperparameters: dict[str, Any] | None = None, top_words: int = 10
    ) -> dict[str, Any]:
        self.hyperparameters.update(hyperparameters or {})
        settings = {
            "n_components" if name == "num_topics" else name: value for name, value in self.hyperparameters.items()
        }
        parts = (self.use_partitions and dataset.get_partitioned_corpus(use_validation=False)) or [dataset.get_corpus()]
        vocabulary = list(dataset.get_vocabulary())
        train, *test = map(CountVectorizer(analyzer=list, vocabulary=vocabulary).transform, parts)
        model = TopicModel(**settings).fit(train)
        output = {
            "topics": [[vocabulary[index] for index in row[:top_words]] for row in (-model.components_).argsort(1)],
            "topic-word-matrix": model.components_,
            "topic-document-matrix": model.transform(train).T,
        }
        if test and test[0].shape[0]:
            output["test-topic-document-matrix"] = model.transform(test[0]).T
        return output
