import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def stand_in_data():
    """Small files in the place of the real data sets."""
    rng = np.random.default_rng(0)
    for folder in ("octis/BBC_News", "poisson", "jsb"):
        Path("data", folder).mkdir(parents=True)
    lines = (f"{' '.join(f'w{w}' for w in rng.integers(0, 30, 12))}\t{split}\n" for split in ["train", "test"] * 15)
    Path("data/octis/BBC_News/corpus.tsv").write_text("".join(lines))
    for name in ("paper_counts", "earthquakes"):
        pd.DataFrame({"count": rng.poisson(20, 30)}).to_csv(f"data/poisson/{name}.csv", index=False)
    Path("data/jsb/jsb-chorales-quarter.json").write_text(
        json.dumps({k: rng.integers(60, 66, (3, 9, 2)).tolist() for k in ("train", "valid", "test")})
    )


@pytest.fixture
def run(otpdag_cli, capsys):
    """Runs the command on a file, and gives the run's folder."""

    def folder_of(arguments):
        otpdag_cli(f"data=file {arguments}")
        return Path(capsys.readouterr().out.split("Files are in ")[1].strip())

    return folder_of
