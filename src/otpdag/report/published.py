"""Values published in "Learning Directed Graphical Models with Optimal Transport". None is ours."""

METHOD_NAMES = {"otp_paper": "OTP-DAG", "batch_em": "Batch EM", "svi": "SVI", "map": "MAP", "vqvae": "VQ-VAE"}
IMAGE_WIDTH = 128

# Table 1: data -> method -> (mean, sd) of each metric.
TABLE1_METRICS = "released_kl", "released_js", "released_hellinger"
TABLE1 = {
    "bars10": {
        "OTP-DAG": ((0.90, 0.14), (0.68, 0.04), (2.61, 0.08)),
        "Batch EM": ((1.61, 0.02), (0.98, 0.06), (2.69, 0.03)),
        "SVI": ((1.52, 0.12), (0.97, 0.09), (2.71, 0.09)),
    },
    "bars20": {
        "OTP-DAG": ((1.29, 0.23), (1.49, 0.12), (3.91, 0.03)),
        "Batch EM": ((2.31, 0.11), (1.63, 0.06), (4.26, 0.08)),
        "SVI": ((2.28, 0.04), (1.61, 0.03), (4.26, 0.10)),
    },
    "bars30": {
        "OTP-DAG": ((1.63, 0.01), (1.53, 0.01), (4.98, 0.02)),
        "Batch EM": ((2.69, 0.07), (2.03, 0.04), (5.26, 0.08)),
        "SVI": ((2.66, 0.11), (2.02, 0.07), (5.21, 0.09)),
    },
}

# Table 2: data -> method -> (mean, sd) of coherence and diversity, in percent.
TABLE2 = {
    "20news": {
        "OTP-DAG": ((7.98, 0.69), (75.33, 2.08)),
        "Batch EM": ((6.71, 0.16), (72.33, 1.15)),
        "SVI": ((5.90, 0.51), (85.33, 5.51)),
    },
    "bbc": {
        "OTP-DAG": ((9.79, 0.58), (86.00, 2.89)),
        "Batch EM": ((8.67, 0.62), (86.00, 1.00)),
        "SVI": ((7.84, 0.49), (91.00, 2.31)),
    },
    "dblp": {
        "OTP-DAG": ((3.90, 0.76), (84.67, 3.51)),
        "Batch EM": ((4.52, 0.53), (81.33, 1.15)),
        "SVI": ((1.47, 0.39), (92.67, 2.52)),
    },
}

# Table 3: stay probability -> method -> estimates of the true rates.
TABLE3_TRUTH = (12, 87, 60, 33)
TABLE3 = {
    0.05: {"OTP-DAG": (11.83, 87.20, 60.61, 33.40), "MAP": (14.88, 85.22, 71.42, 40.39)},
    0.15: {"OTP-DAG": (11.62, 87.04, 59.69, 32.85), "MAP": (12.31, 87.11, 61.86, 33.90)},
    0.35: {"OTP-DAG": (11.77, 86.76, 60.01, 33.26), "MAP": (12.08, 87.28, 60.44, 33.17)},
    0.55: {"OTP-DAG": (11.76, 86.98, 60.15, 33.38), "MAP": (12.05, 87.12, 60.12, 33.01)},
    0.75: {"OTP-DAG": (11.63, 86.46, 60.04, 33.57), "MAP": (12.05, 86.96, 59.98, 32.94)},
    0.95: {"OTP-DAG": (11.57, 86.92, 60.36, 33.06), "MAP": (12.05, 86.92, 59.94, 32.93)},
}

# Table 4: data -> method -> each metric.
TABLE4_METRICS = "ssim_256", "psnr_256", "lpips_256", "rfid", "perplexity"
TABLE4 = {
    "cifar10": {"VQ-VAE": (0.70, 23.14, 0.35, 77.3, 69.8), "OTP-DAG": (0.80, 25.40, 0.23, 56.5, 498.6)},
    "mnist": {"VQ-VAE": (0.98, 33.37, 0.02, 4.8, 47.2), "OTP-DAG": (0.98, 33.62, 0.01, 3.3, 474.6)},
    "svhn": {"VQ-VAE": (0.88, 26.94, 0.17, 38.5, 114.6), "OTP-DAG": (0.94, 32.56, 0.08, 25.2, 462.8)},
}

# What the paper says of each figure, in our words. It prints no values for them.
FIGURES = {
    "figure3": "after 300 epochs, OTP-DAG shows all ten bars.",
    "figure4": "most bars are plain well before the 300th iteration.",
    "figure5a": "the backward map's most probable states follow the four segments.",
    "figure5b": "OTP-DAG comes close to MAP's likelihood, in about three minutes at every K, and much sooner than MAP.",
}


def l1_error(rates: tuple[float, ...]) -> float:
    return sum(abs(rate - true) for rate, true in zip(rates, TABLE3_TRUTH, strict=True)) / len(rates)
