"""The audit flags real faults, and names the checks that could not run."""

import pandas as pd

from sertools.audit import audit_corpus, summarize_audit
from sertools.study import Study


def test_audit_flags_only_real_faults():
    table, statistics = Study().table("portable"), Study().table("facts")

    def get_flags(name, transform=lambda rows: rows):
        checks = audit_corpus(transform(table[table.corpus == name]), statistics[statistics.corpus == name], table, {})
        return set(checks.index[checks.flagged])

    assert get_flags("emodb") == get_flags("tess") == get_flags("emotiontts_ko") == set()
    assert "speaker confound" in get_flags("urdu")
    assert get_flags("tess", lambda rows: pd.concat([rows, rows], ignore_index=True)) == {"duplicates"}
    assert get_flags("emotiontts_ko", lambda rows: rows.replace({"sad": "angry", "angry": "sad"})) == {"swapped labels"}
    assert not any("swapped labels" in get_flags(name) for name in table.corpus.unique())


def test_audit_summary_names_skipped_checks():
    table, statistics = Study().table("portable"), Study().table("facts")
    emodb, statistics = table[table.corpus == "emodb"], statistics[statistics.corpus == "emodb"]
    assert summarize_audit(audit_corpus(emodb, statistics, table, {})) == "no fault found"
    anonymous = emodb.assign(speaker=None, emotion=emodb.emotion.str.upper())
    assert (
        summarize_audit(audit_corpus(anonymous, statistics, table, {}))
        == "passed 4 of 6 checks; not checked: speaker confound, swapped labels"
    )
    assert (
        summarize_audit(audit_corpus(emodb, statistics, emodb, {"x": "x: no such file"}))
        == "flagged: unreadable; not checked: swapped labels"
    )
