"""The classes from which to write a task of your own. `examples/extensions/belief_net.py` is an example."""

from otpdag.app.tasks.base import Task
from otpdag.io.downloads import Source

__all__ = ["Source", "Task"]
