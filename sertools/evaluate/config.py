"""The options of `evaluate`: their normal form, their conflicts, and the command that repeats them."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sertools.corpora.ratings import list_target_columns
from sertools.errors import SertoolsError
from sertools.splits import PROTOCOLS

HF_PREFIX = "hf:"
_CONFLICTING_OPTIONS = {
    "model": ["encoder", "features", "classifiers", "test", "target"],
    "encoder": ["features", "classifiers"],
    "test": ["protocol"],
}


@dataclass(frozen=True)
class Config:
    """The normalised arguments of `evaluate`. `features` and `classifiers` are keyed by their names in the report."""

    corpora: list[str]
    output: Path
    test: list[str]
    pattern: str | None
    column: Mapping[str, str]
    rename: Mapping[str, str]
    drop: list[str]
    keep: list[str]
    protocol: str | None
    features: dict[str, Any]
    classifiers: dict[str, Any]
    encoder: str | None
    model: str | None
    by: list[str]
    target: list[str]
    seed: int

    def __post_init__(self) -> None:
        if not self.corpora:
            raise SertoolsError("corpus is empty, expected a directory or a clip list")
        if self.protocol and self.protocol not in PROTOCOLS:
            raise SertoolsError(f"{self.protocol}: no such protocol. There are {', '.join(PROTOCOLS)}.")
        for option, conflicts in _CONFLICTING_OPTIONS.items():
            for conflict in conflicts:
                if getattr(self, option) and getattr(self, conflict):
                    raise SertoolsError(f"--{option} cannot be combined with --{conflict}")
        if self.model and self.protocol not in (None, "given"):
            raise SertoolsError(f"--model trains nothing, so --protocol may only be given, not {self.protocol}")

    @property
    def target_columns(self) -> list[str]:
        """The clip table's column for each `target`."""
        return list(list_target_columns(self.target))

    @property
    def feature_sources(self) -> dict[str, Any]:
        """The `features`, or the default."""
        return self.features or {"portable": "portable"}

    @property
    def classifier_choices(self) -> dict[str, Any]:
        """The `classifiers`, or the default."""
        return self.classifiers or {"head": "head"}

    @property
    def input_paths(self) -> list[str | Path]:
        """The files that the run may read, other than audio."""
        sources = [*self.corpora, *self.test, *self.features.values(), self.model]
        return [source for source in sources if isinstance(source, str | Path)]

    def format_command(self) -> str | None:
        """Return the shell command that repeats the run, or None if an option holds a Python object."""
        if not all(isinstance(item, str | Path) for item in [*self.features.values(), *self.classifiers.values()]):
            return None
        options = [("test", corpus) for corpus in self.test] + [
            ("pattern", self.pattern),
            ("column", ",".join(f"{role}={heading}" for role, heading in self.column.items())),
            ("rename", ",".join(f"{old}={new}" for old, new in self.rename.items())),
            ("drop", ",".join(self.drop)),
            ("keep", ",".join(self.keep)),
            ("target", ",".join(self.target)),
            ("protocol", self.protocol),
            ("features", ",".join(map(str, self.features.values()))),
            ("classifiers", ",".join(self.classifiers.values())),
            ("encoder", self.encoder),
            ("model", self.model),
            ("by", ",".join(self.by)),
            ("seed", str(self.seed or "")),
        ]
        arguments = ["sertools", "evaluate", *self.corpora, "-o", str(self.output)]
        for option, value in options:
            if value:  # argparse would take a separate value that starts with a hyphen for an option
                arguments += [f"--{option}={value}"] if value.startswith("-") else [f"--{option}", value]
        return shlex.join(arguments)


def to_list(value: Any) -> list[Any]:
    """Convert None, a single value or a collection to a list.

    >>> to_list(None), to_list("sex"), to_list(("sex", "age"))
    ([], ['sex'], ['sex', 'age'])
    """
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set) else [value]


def assign_names(items: Any) -> dict[str, Any]:
    """Key feature sets or classifiers by a unique name: their key in a dict, their file name, `name` or class name.

    >>> assign_names(["thesis", "tables/mine.csv", "other/mine.csv", "thesis"])
    {'thesis': 'thesis', 'mine.csv': 'tables/mine.csv', 'other/mine.csv': 'other/mine.csv'}
    """
    if isinstance(items, Mapping):
        return {str(name): item for name, item in items.items()}
    items_by_name: dict[str, Any] = {}
    for item in to_list(items):
        if not isinstance(item, str | Path):
            name = getattr(item, "__dict__", {}).get("name") or type(item).__name__  # not a DataFrame's column `name`
        elif item in [earlier for earlier in items_by_name.values() if isinstance(earlier, str | Path)]:
            continue
        else:
            name = str(item) if Path(item).name in items_by_name or str(item).startswith(HF_PREFIX) else Path(item).name
        items_by_name[f"{name} {len(items_by_name) + 1}" if name in items_by_name else name] = item
    return items_by_name
