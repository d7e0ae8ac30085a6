"""What a user would write with openSMILE: `smile_peer DIRECTORY OUT.csv threads|processes`, one worker a core."""

import os
import sys
from pathlib import Path

import opensmile

if __name__ == "__main__":
    directory, output, workers = sys.argv[1:]
    cores = len(os.sched_getaffinity(0))
    smile = opensmile.Smile(opensmile.FeatureSet.IS09, num_workers=cores, multiprocessing=workers == "processes")
    smile.process_files(sorted(map(str, Path(directory).iterdir()))).to_csv(output)
