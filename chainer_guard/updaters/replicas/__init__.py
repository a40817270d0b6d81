"""Data parallelism, with one process for each device.

Replicas keep nothing that matters between steps. Each step brings them the main model's arrays and settings, a seed
and their samples. So a lost replica is replaced by starting another, and the main process's checkpoint covers them all.
"""

from .coordinator import Replicas

__all__ = ["Replicas"]
