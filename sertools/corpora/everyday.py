"""The sources of everyday speech, which is presumed neutral, and of non-speech sounds. See docs/data.md."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """The title, attribution and licence of a directory of clips, and the `url` that its files are under, if any."""

    title: str
    credit: str
    terms: str
    url: str = ""


SPEECH_SOURCES = {
    "audiobooks": Source("Audiobooks", "LibriSpeech, Panayotov et al. 2015", "CC BY 4.0"),
    "harper-valley": Source(
        "Telephone turns",
        "Harper Valley Bank, Wu et al. 2020",
        "CC BY 4.0",
        "https://raw.githubusercontent.com/cricketclub/gridspace-stanford-harper-valley/0bd721e877",
    ),
    "home": Source("Read at home", "Common Voice, Ardila et al. 2020", "CC0"),
    "meeting-turns": Source("Meeting turns", "AMI, Carletta et al. 2005", "CC BY 4.0"),
    "speechocean": Source(
        "Learners of English",
        "speechocean762, Zhang et al. 2021",
        "free for commercial and non-commercial use",
        "https://raw.githubusercontent.com/jimbozhang/speechocean762/613968e3b0",
    ),
}
NON_SPEECH_SOURCE = "not-speech"
SOURCES = SPEECH_SOURCES | {NON_SPEECH_SOURCE: Source("Other sounds", "ESC-10, Piczak 2015", "CC BY 3.0")}
