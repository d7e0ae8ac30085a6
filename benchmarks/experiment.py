"""A user's own experiment: `sertools evaluate` beside the first release's, and beside nkululeko.

nkululeko needs other library versions than ours, so it gets an environment of its own. That is made outside the
clock, unless `$NKULULEKO_PYTHON` names the Python of one.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.timing import COMMAND, convert_to_wav, extract_release, run_command, select_clips
from scripts.tables import read_all_clips
from sertools.corpora import EMOTIONS

NKULULEKO = "nkululeko==1.14.1"
# As its documentation sets up such a run. `logo` is leave-one-group-out, and here each speaker is a group.
INI = """
[EXP]
root = {directory}/
name = results
[DATA]
databases = ['mine']
mine = {directory}/list.csv
mine.type = csv
mine.absolute_path = True
mine.split_strategy = speaker_split
target = emotion
labels = {labels}
[FEATS]
type = ['os']
set = eGeMAPSv02
scale = standard
[MODEL]
type = svm
class_weight = True
logo = {speakers}
n_jobs = {cores}
"""


def _write_manifest(clips, directory):
    """A list of WAV copies, which both tools read."""
    clips = convert_to_wav(clips)[0]
    manifest = clips.assign(file=clips.path, speaker=clips.corpus + clips.speaker)
    manifest[["file", "emotion", "speaker", "language"]].to_csv(directory / "list.csv", index=False)
    return directory / "list.csv"


def time_evaluate(size, directory):
    return run_command(*COMMAND, "evaluate", _write_manifest(select_clips(size), directory), "-o", directory / "out")


def time_evaluate_release(size, directory):
    """The same command, on the code of the first release."""
    manifest, source = _write_manifest(select_clips(size), directory), extract_release(directory)
    subprocess.run([sys.executable, "-m", "compileall", "-q", source / "sertools"], check=True)
    os.chdir(source)
    os.environ["PYTHONPATH"] = str(source)
    return run_command(*COMMAND, "evaluate", manifest, "-o", directory / "out")


def time_each_speaker(features, size, directory):
    """Four classes, named features, an SVM and one speaker a fold. Ours also tunes the SVM and audits the corpus."""
    manifest = _write_manifest(read_all_clips([size]), directory)
    options = ["--protocol", "each_speaker", "--features", features, "--classifiers", "svm"]
    return run_command(*COMMAND, "evaluate", manifest, "-o", directory / "out", *options)


def time_nkululeko(size, directory):
    clips = read_all_clips([size])
    _write_manifest(clips, directory)
    settings = {"labels": list(EMOTIONS), "speakers": clips.speaker.nunique(), "cores": os.cpu_count()}
    (directory / "run.ini").write_text(INI.format(directory=directory, **settings))
    python = os.environ.get("NKULULEKO_PYTHON") or _install_nkululeko(Path(os.environ["BENCHMARK_INPUTS"], "nkululeko"))
    os.chdir(directory)
    return run_command(python, "-m", "nkululeko.nkululeko", "--config", directory / "run.ini")


def _install_nkululeko(environment):
    if not environment.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin" / "pip", "install", "--quiet", NKULULEKO], check=True)
    return environment / "bin" / "python"


def time_grid(classifiers, size, directory):
    """Three feature sets by four classifiers, with the nested score, on EMO-DB's 535 clips."""
    all_labels = ["angry", "boredom", "disgust", "fear", "happy", "neutral", "sad"]
    manifest = _write_manifest(read_all_clips([size], all_labels), directory)
    options = ["--features", "portable,thesis,is09", "--classifiers", classifiers]
    return run_command(*COMMAND, "evaluate", manifest, "-o", directory / "out", *options)


ROWS = {
    "evaluate": ({"ours": time_evaluate, "release": time_evaluate_release}, ["corpus", "tenfold"]),
    "nkululeko": ({"ours": partial(time_each_speaker, "portable"), "peer": time_nkululeko}, ["emodb"]),
    "nkululeko-egemaps": ({"ours": partial(time_each_speaker, "egemaps"), "peer": time_nkululeko}, ["emodb"]),
    "grid": ({"ours": partial(time_grid, "svm,logistic,knn,head")}, ["emodb"]),
    "grid-slowest": ({"ours": partial(time_grid, "svm,ann,adaboost,vote")}, ["emodb"]),
}
