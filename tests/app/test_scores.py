from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
from octis.dataset.dataset import Dataset
from octis.evaluation_metrics.coherence_metrics import Coherence
from octis.evaluation_metrics.diversity_metrics import TopicDiversity
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from otpdag.hmm.metrics import match_rates
from otpdag.images import perceptual
from otpdag.images.metrics import code_perplexity, frechet_distance, mean_score, psnr, ssim
from otpdag.io.corpora import bars
from otpdag.octis import OTPDAG
from otpdag.topics.coherence import diversity, npmi, top_words
from otpdag.topics.recovery import bar_patterns, released_metric_controls, topic_recovery

RNG, CPU = np.random.default_rng(0), torch.device("cpu")
TEXTS = [[f"w{word}" for word in RNG.integers(0, 12, 15) + 8 * (index % 3)] for index in range(60)]
ORIGINALS = RNG.integers(0, 256, (10, 32, 32, 3), np.uint8)
COPIES = (ORIGINALS * RNG.uniform(0.3, 0.9, (10, 1, 1, 1))).astype(np.uint8)


def test_a_permuted_truth_has_no_error():
    truth, alpha, order = RNG.dirichlet(np.ones(9), 4), np.arange(1.0, 5), [2, 0, 3, 1]
    expected = {"kl": 0, "js": 0, "hellinger": 0, "recovered": 4, "alpha_error": 0}
    assert topic_recovery(truth, alpha, truth[order], alpha[order]) == pytest.approx(expected, abs=1e-7)
    assert match_rates(np.array([12, 87, 60, 33]), np.array([33, 12, 87, 60])).tolist() == [12, 87, 60, 33]


def test_recovery_by_hand():
    scores = topic_recovery(np.array([[1.0, 0]]), np.ones(1), np.array([[0.64, 0.36]]), np.array([1.5]))
    assert [scores[key] for key in ("kl", "hellinger", "alpha_error")] == pytest.approx([-np.log(0.64), 0.2**0.5, 0.5])


def test_the_released_metric_prefers_a_uniform_guess_to_the_truth():
    controls = released_metric_controls(bars(10, 1, 1, 0).topic_word, 0)
    assert list(controls["the truth, in order"].values()) == pytest.approx([1.45, 1.45, 0], abs=0.006)
    assert list(controls["a uniform guess"].values()) == pytest.approx([0, 0.34, 2.35], abs=0.006)


@pytest.mark.stops_early
def test_octis_gives_the_same_scores_and_can_optimise_our_model(monkeypatch):
    from octis.optimization.optimizer import Optimizer
    from skopt.space import Integer

    Path("corpus.tsv").write_text(
        "".join(
            f"{' '.join(text)}\t{'train' if i < 40 else 'val' if i < 50 else 'test'}\n" for i, text in enumerate(TEXTS)
        )
    )
    dataset = Dataset()
    dataset.load_custom_dataset_from_folder(".")
    output = OTPDAG(3, max_steps=10, random_state=0).train_model(dataset)
    assert npmi(output["topics"], TEXTS) == pytest.approx(Coherence(TEXTS, measure="c_npmi").score(output))
    assert diversity(output["topics"]) == TopicDiversity().score(output)
    assert output["test-topic-document-matrix"].shape == (3, 10)
    search = {"number_of_call": 3, "n_random_starts": 2, "model_runs": 1, "save_models": False, "save_path": "search/"}
    result = Optimizer().optimize(
        OTPDAG(max_steps=2), dataset, TopicDiversity(), {"num_topics": Integer(2, 6)}, **search
    )
    assert len(result.info["f_val"]) == 3


def test_unknown_top_words_and_small_vocabularies():
    with pytest.raises(ValueError, match="'zebra'"):
        npmi([["w1", "zebra"]], TEXTS)
    assert diversity(top_words(np.eye(2, 3), ["a", "b", "c"])) == 0.5


@pytest.mark.parametrize("batch_size", [1, 3, 10])
def test_image_scores_match_scikit_image_at_any_batch_size(batch_size):
    ours = partial(mean_score, originals=ORIGINALS, copies=COPIES, batch_size=batch_size)

    def peer(score, size=32, **options):
        pairs = (
            [np.array(Image.fromarray(each).resize([size, size])) / 255 for each in pair]
            for pair in zip(ORIGINALS, COPIES, strict=True)
        )
        return pytest.approx(np.mean([score(*pair, data_range=1, **options) for pair in pairs]), abs=1e-4)

    assert ours(psnr) == peer(peak_signal_noise_ratio)
    assert ours(ssim) == peer(structural_similarity, channel_axis=2, gaussian_weights=True, use_sample_covariance=False)
    assert ours(psnr, size=64) == peer(peak_signal_noise_ratio, 64)
    assert ours(partial(ssim, uniform_window=True), size=64) == peer(
        structural_similarity, 64, channel_axis=2, win_size=11
    )


def test_frechet_distance_and_perplexity():
    a, b = RNG.normal(size=(50, 4)), RNG.normal(1, 1, (70, 4)) @ RNG.normal(size=(4, 4))
    ca, cb = np.cov(a.T), np.cov(b.T)
    assert frechet_distance(a, b) == pytest.approx(
        ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(ca + cb - 2 * scipy.linalg.sqrtm(ca @ cb).real)
    )
    assert frechet_distance(a[:2], a[:2]) == pytest.approx(0, abs=1e-9)
    assert code_perplexity(np.array([5, 0, 5, 5])) == pytest.approx(3)


@pytest.mark.parametrize(
    ("network", "save", "file", "load"),
    [
        ("alex", torch.save, perceptual.ALEXNET_URL.rsplit("/", 1)[1], perceptual.load_lpips),
        (
            "vgg",
            lambda *given: import_module("safetensors.torch").save_file(*given),
            "vgg16.safetensors",
            perceptual.load_lpips_vgg,
        ),
    ],
)
def test_lpips_is_a_direct_call_on_minus_one_to_one(tmp_path, network, save, file, load):
    """Stand-in weights test the wiring only; no score is ever reported from them."""
    import lpips

    direct = lpips.LPIPS(net=network, pnet_rand=True, verbose=False)
    save({f"features.{key.split('.', 1)[1]}": value for key, value in direct.net.state_dict().items()}, file)
    expected = direct(*(torch.tensor(each).permute(0, 3, 1, 2) / 127.5 - 1 for each in (ORIGINALS, COPIES))).mean()
    assert mean_score(load(tmp_path, CPU), ORIGINALS, COPIES) == pytest.approx(expected.item(), rel=1e-3)


def test_a_blurred_bar_shows_its_pattern_and_a_mixed_one_does_not():
    truth = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1]]) / 2
    blurred = (0.2 * truth + 0.8 / 4)[::-1]
    assert bar_patterns(truth, blurred) == pytest.approx({"patterns": 4, "sharpness": 0.6})
    assert bar_patterns(truth, truth[[0, 0, 1, 2]])["patterns"] == 3
    assert bar_patterns(truth, np.full((4, 4), 0.25)) == {"patterns": 0, "sharpness": 0.5}


def test_inception_features_are_torchmetrics_own(tmp_path):
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
    from torchmetrics.image.fid import NoTrainInceptionV3

    path = tmp_path / perceptual.INCEPTION_URL.rsplit("/", 1)[1]
    with pytest.MonkeyPatch.context() as patch:  # an untrained network, to write stand-in weights from
        patch.setattr(torch, "load", lambda *_, **__: None)
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        network = FeatureExtractorInceptionV3("stand-in", ["2048"], feature_extractor_weights_path=str(path))
    torch.save({key: 2.4 * value if "conv" in key else value for key, value in network.state_dict().items()}, path)
    theirs = NoTrainInceptionV3("inception-v3-compat", ["2048"], str(path), antialias=False)(
        torch.tensor(COPIES[:2]).permute(0, 3, 1, 2)
    )
    ours = perceptual.features_of(perceptual.load_inception(tmp_path, CPU), COPIES[:2], None, CPU)
    assert theirs.diff(dim=0).abs().max() > 0.01
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
