"""A ChainerMN script. It prints each rank's final state, and --faults says what goes wrong, each thing once."""

import argparse
import hashlib
import os
import signal
import sys

import chainer_guard
from chainer_guard.diagnostics.faults import mpi_exit
from chainer_guard.recovery.checkpoint import buffers, schedule
from tests.updaters import nets

import chainer
import chainermn
import numpy

parser = argparse.ArgumentParser()
parser.add_argument("out")
parser.add_argument("--guard", action="store_true")
parser.add_argument("--faults", nargs="*", default=[], help="WHAT:RANK:ITERATION")
parser.add_argument("--catch", action="store_true")
parser.add_argument("--leaving-seconds", type=float, default=mpi_exit.LEAVING_SECONDS)
parser.add_argument("--resume", default=True)
parser.add_argument("--shared-batches", action="store_true")
parser.add_argument("--gather", action="store_true")
parser.add_argument("--gpu", action="store_true")
args = parser.parse_args()

comm = chainermn.create_communicator("pure_nccl" if args.gpu else "naive")
device = chainer.get_device(comm.intra_rank if args.gpu else -1)
device.use()
device.xp.random.seed(comm.rank)
numpy.random.seed(comm.rank)


def due(what):
    named = [f"{what}:{rank}:{updater.iteration}" for rank in (comm.rank, "all")]
    return any(name in args.faults and nets.first_time(f"{args.out}-{name}-{comm.rank}") for name in named)


class Model(nets.Net):
    def forward(self, x, t):
        loss = super().forward(x, t)
        if due("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        if due("raise"):
            raise ValueError("one rank's trouble")
        if due("preempt"):
            os.kill(os.getpid(), signal.SIGTERM)
        if due("nan"):
            return loss * float("nan")
        return loss


class GatheringUpdater(chainer.training.StandardUpdater):
    """Updates with the gradients of three batches."""

    def update_core(self):
        if self.iteration % 3 == 0:
            model.cleargrads()
        model(*self.converter(batches.next(), self.device)).backward()
        if self.iteration % 3 == 2:
            optimizer.update()


def fill_or_die(buffer, state, number, fill=buffers.SnapshotBuffer.fill):
    """One rank dies in a snapshot that the other has finished."""
    if f"snapshot:1:{updater.iteration}" in args.faults and nets.first_time(f"{args.out}-snapshot-{comm.rank}"):
        if comm.rank == 0:
            fill(buffer, state, number)
        comm.mpi_comm.Barrier()
        if comm.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
    else:
        fill(buffer, state, number)


def snapshot_every_step(self, now):
    return True


buffers.SnapshotBuffer.fill = fill_or_die
mpi_exit.LEAVING_SECONDS = args.leaving_seconds
schedule.Schedule.snapshot_due = snapshot_every_step

model = Model(noisy=True, lazy=True).to_device(device)
optimizer = chainermn.create_multi_node_optimizer(chainer.optimizers.MomentumSGD(0.05), comm).setup(model)
data = chainermn.scatter_dataset(nets.samples(22) if comm.rank == 0 else None, comm, shuffle=True, seed=0)
batches = chainer.iterators.SerialIterator(data, 4)
if args.shared_batches:
    batches = chainermn.iterators.create_synchronized_iterator(batches, comm)
updater_class = GatheringUpdater if args.gather else chainer.training.StandardUpdater
updater = updater_class(batches, optimizer, device=device)
trainer = chainer.training.Trainer(updater, (12, "iteration"), args.out)
evaluator = chainer.training.extensions.Evaluator(
    chainer.iterators.SerialIterator(data, 4, False, False), model, device=device
)
trainer.extend(chainermn.create_multi_node_evaluator(evaluator, comm))
log = chainer.training.extensions.LogReport(trigger=(5, "iteration"), filename=None)
if comm.rank == 0:
    trainer.extend(log)
    trainer.extend(chainer.training.extensions.snapshot(), trigger=(3, "iteration"))
if args.guard:
    chainer_guard.guard(trainer, every=(4, "iteration"), keep=2, resume=args.resume)

try:
    trainer.run()
except ValueError:
    if not args.catch:
        raise
    comm.mpi_comm.Barrier()

losses = [(entry["main/loss"], entry["validation/main/loss"]) for entry in log.log]
state = nets.weights(model).tobytes() + model.norm.avg_mean.tobytes() + repr(losses).encode()
sys.stdout.write(f"rank {comm.rank} {updater.iteration} {hashlib.sha256(state).hexdigest()}\n")
