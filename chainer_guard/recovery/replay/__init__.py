"""Makes a restart take the path that the first start took, without harming the files that the run has made since.

Take this script, killed in its fortieth epoch:

    if os.path.exists("out"):
        shutil.move("out", "out.bak")
    os.makedirs("out")
    train()

Run again among today's files, it would replace yesterday's backup with half a result. Three things prevent that.

**Record.** Before the script changes a path, `history` notes what the path was, and `kept` keeps the old contents.
`inputs`, `clock`, `stdin` and `commands` note what the script got from outside, and `side_effects` what its commands
have done to the files that the set-up looks at. Its `workers` report their own changes. All of it goes into the
`ledger`. A *moment* is a numbered point in the history, such as a snapshot. The files of any moment can be worked out
again.

**Catch up.** A restart runs on a `stage`, which shows the files of moment 0: yesterday's `out`, and no `out.bak`.
What the script or its `forks` change there goes to drafts. When it passes a finished command or training, the stage
moves on to the moment at which that ended. Only `caches` are shown ahead of their time, so that they aren't
built twice.

**Arrive.** At the saved step, the real files are put back to the snapshot's moment, the drafts are dropped, and the
script's `open_files` are connected to the real ones. A file that someone else has changed is left alone.

What can't be undone is noted in `irreversible`, and then named. That includes the `unseen` files of C code.

`restart` decides when each of these happens. `file_calls` and `libraries` put it between the script and the system.
"""
