"""Fit a program of the gallery, print its scores, and write NAME.png: python -m examples.programs bars"""

import argparse
import pkgutil
import time
from importlib import import_module
from pathlib import Path

from otpdag.canvas import canvas, save

NAMES = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name[0] != "_"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; by default, all")
parser.add_argument("--seeds", nargs="+", type=int, default=[0])
parser.add_argument("--pictures", type=Path, default=Path("results/programs"))
options = parser.parse_args()
if unknown := set(options.names) - set(NAMES):
    parser.error(f"there is no program called {min(unknown)}")
for name in options.names or NAMES:
    for seed in options.seeds:
        (figure, axes), began = canvas(1, 1, 7, 3.5), time.process_time()
        scores = import_module(f"examples.programs.{name}").run(seed, axes[0, 0])
        shown = ", ".join(f"{key} {value:.4g}" for key, value in scores.items())
        print(f"{name}, seed {seed}: {shown}; {time.process_time() - began:.0f} CPU seconds", flush=True)
    save(figure, options.pictures / f"{name}.png")
