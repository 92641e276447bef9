"""Any model that can be written in Pyro. `loss.py` has the objective, and `backward.py` the automatic backward map."""

from otpdag.errors import import_extra

import_extra("pyro", "pyro")
