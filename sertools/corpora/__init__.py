"""Readers that turn audio on disk into a clip table: one row a clip, with `CLIP_COLUMNS` and its `path`."""

EMOTIONS = ("angry", "happy", "sad", "neutral")
TEST_CORPORA = ("ased", "emotale", "sertus", "speechocean")  # no setting may be chosen by a score on these
CLIP_COLUMNS = ["corpus", "file", "speaker", "emotion", "language"]
