"""Gives a Trainer's signs of life, without Chainer's start-up time. It has no checkpoints."""

import sys

from chainer_guard.core.rundir import heartbeat, supervision

import mishaps

mishaps.strike("setup")
supervision.of_process().begin_training()
for step in range(int(sys.argv[1]) if sys.argv[1:] else 10):
    heartbeat.beat(heartbeat.STEP, step)
    mishaps.strike(step)
    heartbeat.beat(heartbeat.EXTENSION, step + 1)
    mishaps.strike(f"extension{step + 1}")
heartbeat.beat(heartbeat.SETUP, step + 1)
mishaps.strike("after")
