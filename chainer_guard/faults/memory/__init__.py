"""Who holds the GPU's and the host's memory. Nothing here imports Chainer, CuPy or NumPy, or starts CUDA."""

from .explaining import describe_crash, describe_last_reading, explain_out_of_memory

__all__ = ["describe_crash", "describe_last_reading", "explain_out_of_memory"]
