"""Python runs this at start-up in every process that inherits the simulator's PYTHONPATH."""

import cudasim_connect

cudasim_connect.install()
