"""Options that resolve ambiguous input. `duti --help` imports this module, so it imports little."""

from dataclasses import dataclass, replace
from typing import Literal

from duti.errors import DutiError
from duti.utils.validation import check_type, parse_bool, parse_integer, parse_strings

ANY_LABEL = "*"  # in `new_labels`, allows every trusted label


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading tables. An option that is None is inferred, and an ambiguous input is an error.

    Parameters
    ----------
    encoding : str, optional
        The encoding of text files that are not UTF-8, such as "cp1252".
    sheet : str, optional
        The worksheet that holds the training rows.
    trusted_sheet : str, optional
        The worksheet that holds the trusted rows.
    table : str, optional
        The database table or view that holds the training rows, such as "loans" or "shop.loans".
    trusted_table : str, optional
        The database table or view that holds the trusted rows, by default in the same database.
    separator : str, optional
        The character between the cells of the training file; "tab" for a tab.
    header_row : int, optional
        The row of the training file, counted from 1, that holds the column names.
    decimal : str, optional
        The decimal mark in numbers such as 1,234: "." or ",".
    day_first : bool, optional
        Whether 01/02/2024 is the first of February.
    missing : tuple of str, optional
        The values that mean "no label", such as "NA"; empty if every value is a class.
    match_case : bool, optional
        Whether labels that differ only in case, such as "a" and "A", are different classes.
    new_labels : tuple of str, default=()
        Trusted classes, tags or extreme numbers that the training table lacks; "*" for all.
    split : str or False, optional
        The column that assigns rows to "train" and to evaluation splits; False if there is none.

    Examples
    --------
    >>> ReadOptions(separator="tab", missing=["NA"]).missing
    ('NA',)
    """

    encoding: str | None = None
    sheet: str | None = None
    trusted_sheet: str | None = None
    separator: str | None = None
    header_row: int | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: tuple[str, ...] | None = None
    match_case: bool | None = None
    new_labels: tuple[str, ...] = ()
    split: str | Literal[False] | None = None
    table: str | None = None
    trusted_table: str | None = None

    def __post_init__(self) -> None:
        for name in ("encoding", "sheet", "trusted_sheet", "separator", "table", "trusted_table"):
            check_type(name, getattr(self, name), str | None, "a string")
        if self.split is not False:
            check_type("split", self.split, str | None, "a column's name, or False")
        for name in ("day_first", "match_case"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, parse_bool(name, getattr(self, name)))
        for name in ("missing", "new_labels"):
            if (labels := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(map(str.strip, parse_strings(name, labels))))
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (
            len(self.separator) != 1 or not self.separator.isascii() or self.separator in '"\r\n\0'
        ):
            raise DutiError(
                f"separator={self.separator!r} cannot separate cells. Give one character, such as ';'."
            )
        if self.decimal not in (None, ".", ","):
            raise DutiError(f"decimal={self.decimal!r} is not a decimal mark. Give '.' or ','.")
        if self.header_row is not None:
            object.__setattr__(self, "header_row", parse_integer("header_row", self.header_row, minimum=1))

    def to_trusted_options(self) -> "ReadOptions":
        """Return the options for the trusted table, without those for the training file's layout."""
        return replace(
            self, sheet=self.trusted_sheet, table=self.trusted_table, separator=None, header_row=None
        )


DEFAULT_READ_OPTIONS = ReadOptions()


def format_option(name: str, value: object) -> str:
    """Format an option for a message, both as a command-line flag and as a Python keyword.

    >>> format_option("decimal", ",")
    "--decimal ',' (decimal=',' in Python)"
    """
    flag = "new-label" if name == "new_labels" else name.replace("_", "-")
    if isinstance(value, bool):
        arguments = f"--{flag}" if value else f"--no-{flag}"
    elif isinstance(value, list):
        arguments = " ".join(f"--{flag} {item!r}" for item in value or [""])
    else:
        arguments = f"--{flag} {value!r}"
    return f"{arguments} ({name}={value!r} in Python)"
