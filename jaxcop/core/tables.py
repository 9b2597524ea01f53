"""Tables that show as text at a prompt and as HTML in a notebook."""

import dataclasses
import html
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self


class Table(NamedTuple):
    """The first row is the header. `alignments` has a "<" or ">" for each column."""

    rows: Sequence[Sequence[str]]
    alignments: str

    def text(self) -> str:
        rows = [[_printable(cell) for cell in row] for row in self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        formats = [f"{align}{width}" for align, width in zip(self.alignments, widths, strict=False)]
        return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)

    def html(self) -> str:
        def line(row: Sequence[str], tag: str) -> str:
            sides = ("left" if align == "<" else "right" for align in self.alignments)
            cells = (
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(row, sides, strict=False)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line(row, "td") for row in self.rows[1:])
        return f"<table><thead>{line(self.rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


class Summary(str):
    """Lines and tables. It is a string, which a prompt shows without quotes and a notebook as HTML."""

    parts: tuple[str | Table, ...] = ()

    @classmethod
    def of(cls, *parts: str | Table) -> Self:
        summary = cls("\n".join(_printable(p) if isinstance(p, str) else p.text() for p in parts))
        summary.parts = parts
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        body = (f"<p>{html.escape(p)}</p>" if isinstance(p, str) else p.html() for p in self.parts if p)
        # These classes keep notebooks from reading a name between two dollar signs as TeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(body)}</div>'


class Shown:
    """A result that shows as its summary."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class Listed[T](Shown):
    """A result that is a sequence of records. Index it by the field that `_key` names, or by position."""

    _key: ClassVar[str]

    @property
    def _records(self) -> tuple[T, ...]:
        """The first field of a subclass."""
        return getattr(self, dataclasses.fields(self)[0].name)  # pyright: ignore[reportArgumentType]

    def __iter__(self) -> Iterator[T]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, which: Any) -> T:
        named = {getattr(record, self._key): record for record in self}
        by_position = isinstance(which, slice) or (isinstance(which, Integral) and which not in named)
        return self._records[which] if by_position else named[which]  # pyright: ignore


def _printable(text: str) -> str:
    """A line break or a terminal escape in a column's name must not act as one."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
