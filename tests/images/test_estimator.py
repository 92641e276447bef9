import numpy as np
import pytest

from otpdag import ImageCodec
from otpdag.images.metrics import mean_score, psnr

SMALL = {"n_codes": 16, "width": 16, "batch_size": 8, "learning_rate": 4e-3, "random_state": 0}


@pytest.fixture(scope="module")
def codec(pictures):
    return ImageCodec(max_steps=150, **SMALL).fit(pictures)


@pytest.mark.stops_early
@pytest.mark.parametrize("method", ["otp", "otp_amortised", "otp_paper", "vqvae", "vqvae_ema"])
def test_codes_alone_beat_the_mean_image_and_ignore_the_batch(pictures, method):
    model = ImageCodec(method=method, max_steps=150, **SMALL).fit(pictures)
    codes = model.encode(pictures)
    flat = np.broadcast_to(pictures.mean(0).astype(np.uint8), pictures.shape)
    assert codes.shape == (48, 4, 4)
    assert mean_score(psnr, pictures, model.decode(codes)) > mean_score(psnr, pictures, flat) + 0.3
    np.testing.assert_array_equal(model.encode(pictures[::-7]), codes[::-7])


@pytest.mark.stops_early
def test_the_code_search_helps(codec, pictures):
    plain = ImageCodec(max_steps=150, polish=False, **SMALL).fit(pictures)
    searched, guessed = (mean_score(psnr, pictures, each.decode(each.encode(pictures))) for each in (codec, plain))
    assert searched > guessed


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda codec, x: codec.encode(x / 255), "uint8"),
        (lambda codec, x: codec.encode(x[0]), "shape"),
        (lambda codec, x: codec.encode(x.transpose(0, 3, 1, 2)), "channels last"),
        (lambda codec, x: codec.encode(x[:, :15]), "multiples of 4"),
        (lambda codec, x: codec.encode(x[..., :1]), "1 channels"),
        (lambda codec, x: codec.decode([[[16]]]), "range"),
        (lambda codec, x: codec.decode([[[-1]]]), "range"),
        (lambda codec, x: codec.decode([[[0.5]]]), "integers"),
    ],
)
def test_bad_input_names_its_cause(codec, pictures, call, message):
    with pytest.raises(ValueError, match=message):
        call(codec, pictures)
