"""Fits any model that is written as a Pyro program (Bingham et al. 2019).

`loss.py` has the objective, and `backward.py` builds the backward map from the program's sites.
"""

from otpdag.errors import import_extra

import_extra("pyro", "pyro")
