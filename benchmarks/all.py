"""`make bench`: every benchmark in turn. With --gpu, those that can use a GPU do."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
WITH_GPU_OPTION = ("checkpoints.py", "overhead.py")

if __name__ == "__main__":
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ}
    failed = False
    for script in sorted(set(HERE.glob("*.py")) - {HERE / "all.py", HERE / "harness.py"}):
        print(f"\n== {script.name}", flush=True)
        options = sys.argv[1:] if script.name in WITH_GPU_OPTION else []
        failed |= subprocess.run([sys.executable, str(script), *options], env=environment).returncode != 0
    sys.exit(failed)
