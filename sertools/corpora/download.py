"""Download the open corpora, and the study's sample of everyday speech."""

import hashlib
import json
import logging
import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
from filelock import FileLock
from scipy.io import wavfile

from sertools import audio
from sertools.corpora.everyday import SPEECH_SOURCES
from sertools.corpora.registry import Corpus, list_recordings
from sertools.errors import AudioError, CorpusError
from sertools.parallel import progress
from sertools.utils.atomic_write import atomic_path, write_files

log = logging.getLogger(__name__)
MAX_RETRIES = 3
USER_AGENT = "sertools (a study of speech emotion recognition)"  # Zenodo rejects the default of requests
MAX_EXTRACTED_BYTES = 20 * 2**30


def download_corpus(corpus: Corpus, directory: Path) -> None:
    """Download and extract a corpus atomically, or log how to obtain one that has no `url`.

    Parameters
    ----------
    corpus : Corpus
        From `registry.load_description`.
    directory : Path
        The destination. If it already holds audio, nothing is downloaded. Its other files are preserved.

    Raises
    ------
    CorpusError
        If the archive cannot be downloaded, verified or extracted.
    """
    directory = directory.resolve()  # replace the target of a symlink, and not the symlink
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.parent / f".{directory.name}.lock"):
        if list_recordings(directory):
            log.info("%s is already in %s", corpus.title, directory)
        elif not corpus.url:
            log.info("%s: %s, and unpack it into %s", corpus.title, corpus.by_hand, directory)
        else:
            log.info("%s (%s; %s)", corpus.title, corpus.credit, corpus.terms)
            try:
                with atomic_path(directory) as temporary_path:
                    archive_path = _fetch_file(corpus.url, temporary_path.parent, corpus.checksum, show_progress=True)
                    _extract_clips(corpus, archive_path, temporary_path)
                    if directory.exists():
                        shutil.copytree(directory, temporary_path, dirs_exist_ok=True)
                        shutil.rmtree(directory)
            except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                raise CorpusError(f"{corpus.title}: cannot download {corpus.url} to {directory} ({error})") from error


def download_everyday_speech(name: str, clips: pd.DataFrame, directory: Path) -> None:
    """Download a sample of everyday speech atomically, file by file, since the whole source is many times larger.

    Parameters
    ----------
    name : str
        One of `everyday.SPEECH_SOURCES` that has a `url`.
    clips : DataFrame
        The sample's `file`, `emotion` and `speaker`. Each is saved as a WAV file with the same stem.
    directory : Path
        It gets the subdirectory `name` and the manifest `<name>.expected.csv`, unless it has both.

    Raises
    ------
    CorpusError
        If a clip cannot be downloaded or decoded.
    """
    source, manifest_path = SPEECH_SOURCES[name], directory / f"{name}.expected.csv"
    if manifest_path.exists() and list_recordings(directory / name):
        log.info("%s is already in %s", source.title, directory / name)
        return
    if clips.empty:
        raise CorpusError(f"{source.title}: the sample has no clips to download")
    log.info("%s (%s; %s)", source.title, source.credit, source.terms)
    fetch_clip = {"harper-valley": _fetch_call_turn, "speechocean": _fetch_learner_clip}[name]
    stems = [Path(file).stem for file in clips.file]
    manifest = clips[["file", "emotion", "speaker"]].assign(file=[f"{name}/{stem}.wav" for stem in stems])
    try:
        with atomic_path(directory / name) as temporary_path:
            temporary_path.mkdir()
            for stem in progress(stems, name):
                signal = fetch_clip(source.url, stem, temporary_path.parent)
                wavfile.write(temporary_path / f"{stem}.wav", audio.SAMPLE_RATE, signal)
    except (OSError, ValueError, KeyError, AudioError) as error:
        raise CorpusError(f"{source.title}: cannot download {source.url} to {directory} ({error})") from error
    write_files({manifest_path: manifest.to_csv(index=False).encode()})


def _fetch_call_turn(url: str, stem: str, directory: Path) -> np.ndarray:
    """Return the samples of Harper Valley's turn `<call id>-<index>`, cut from its speaker's side of the call."""
    call_id, index = stem.split("-")
    transcript = json.loads(_fetch_file(f"{url}/data/transcript/{call_id}.json", directory).read_bytes())
    turn = {turn["index"]: turn for turn in transcript}[int(index)]
    signal = audio.load_audio(_fetch_file(f"{url}/data/audio/{turn['speaker_role']}/{call_id}.wav", directory))
    start, length = (turn[key] * audio.SAMPLE_RATE // 1000 for key in ("start_ms", "duration_ms"))
    return audio.validate_signal(signal[start : start + length])


def _fetch_learner_clip(url: str, stem: str, directory: Path) -> np.ndarray:
    """Return the samples of speechocean762's clip `stem`, whose second to fifth digits are its speaker."""
    return audio.load_audio(_fetch_file(f"{url}/WAVE/SPEAKER{stem[1:5]}/{stem}.WAV", directory))


def _fetch_file(url: str, directory: Path, checksum: str | None = None, *, show_progress: bool = False) -> Path:
    """Return the file's path. pooch retries after a failed request, a truncated response or a wrong checksum."""
    name = hashlib.sha256(url.encode()).hexdigest()
    fetcher = pooch.create(directory, "", registry={name: checksum}, urls={name: url}, retry_if_failed=MAX_RETRIES)
    downloader = pooch.HTTPDownloader(progressbar=show_progress, headers={"User-Agent": USER_AGENT})
    return Path(fetcher.fetch(name, downloader=downloader))


def _extract_clips(corpus: Corpus, archive_path: Path, directory: Path) -> None:
    with zipfile.ZipFile(archive_path) as archive:
        candidates = [member for member in archive.infolist() if corpus.keep in member.filename]
        is_clip = corpus.match_path if corpus.label_file else corpus.parse_path
        members = [
            member
            for member in candidates
            if Path(member.filename).suffix.lower() in audio.SUFFIXES and is_clip(member.filename)
        ]
        if len(members) < (min_count := corpus.size or 1):
            raise zipfile.BadZipFile(f"the archive has {len(members)} clips, expected at least {min_count}")
        members += [member for member in candidates if member.filename.endswith(".csv")]  # labels and ratings
        if (size := sum(member.file_size for member in members)) > MAX_EXTRACTED_BYTES:
            raise zipfile.BadZipFile(f"its clips have {size} bytes, and the limit is {MAX_EXTRACTED_BYTES}")
        archive.extractall(directory, members)  # verifies each CRC, strips ".." and roots, and creates no symlinks
