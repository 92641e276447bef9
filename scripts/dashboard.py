"""Save the W&B workspace or, given names such as table1, log those finished tables and figures."""

import argparse
import sys
from pathlib import Path

import wandb
import yaml

from otpdag.experiments.config import CONF
from otpdag.experiments.dashboard import publish, workspace

logger = yaml.safe_load((CONF / "logger" / "wandb.yaml").read_text())
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*")
parser.add_argument("--results", type=Path, default=Path("results"))
parser.add_argument("--budget")
parser.add_argument("--entity", default=logger["entity"])
parser.add_argument("--project", default=logger["project"])
options = parser.parse_args()

for name in options.names:
    publish(
        name,
        options.results,
        options.budget,
        {**logger, "entity": options.entity, "project": options.project},
    )
if not options.names:
    try:
        print(workspace(options.entity or wandb.Api().default_entity, options.project).save().url)
    except Exception as error:
        sys.exit(f"error: saving a workspace needs the W&B server and `wandb login`: {error}")
