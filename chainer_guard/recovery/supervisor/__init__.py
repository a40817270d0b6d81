"""The supervisor: the process behind `chainer-guard run`, which starts a script and keeps it alive. It needs Linux.

A supervisor never imports Chainer or runs the user's code, so it survives whatever kills the script. It starts the
script, watches it through a little shared memory, and after each death decides whether a restart can help:

    supervising   the loop of starts and restarts
    attempt       one start of the script, watched until it ends; `watchdog` says whether it hangs
    verdict       why it ended; `policy` and `remedies` say what to do about that
    runs          the run directory, and whether a command continues the run in it

A job may start its trainings as other processes. Each of those Pythons becomes a supervisor itself, before its
script begins. So its parent sees one process and one exit status, however often the training is restarted:

    chainer-guard run job.sh            supervisor of the job
      bash job.sh                       never restarted
        python train.py --lr 0.1        supervisor of this child
          python train.py --lr 0.1      the training

`child` is the child's side of that, and `family` is the job's. `retracing` and `leftovers` check a job that runs again.
"""
