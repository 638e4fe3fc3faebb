"""A review of the cached shortlist in a fixed order, used while the models are fitted and on Dask."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from duti.data.identity.keys import KeyBasis
from duti.data.images.cells import ImageLocator
from duti.io.paths import get_file_stamp
from duti.label_types.label_parser import LabelParser
from duti.report.excerpts import DisplayCell, encode_thumbnail
from duti.review.assignment import ANONYMOUS_CLIENT, Client
from duti.review.base import Review
from duti.review.queue import ReviewStep
from duti.review.state import ReviewState
from duti.workspace.cache.shortlist import CARD_LIMITS, Card, Shortlist
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.store import Decision
from duti.workspace.directory import Workspace


class ShortlistReview(Review):
    """A review that needs no models.

    Its row numbers are indices into `shortlist.cards`. Decided rows that have no card get the numbers after.
    """

    def __init__(self, shortlist: Shortlist, workspace: Workspace) -> None:
        super().__init__(workspace.store)
        settings = workspace.settings
        self.shortlist = shortlist
        self.table_name, self.is_partitioned = settings.source.name, settings.source.is_partitioned
        self.label_type = settings.label_type
        self.notes, self.check_command = shortlist.notes, workspace.check_command
        self._keys = [card.key for card in shortlist.cards]
        self._row_by_key = {key: row for row, key in enumerate(self._keys)}
        self._file_stamps = {path: get_file_stamp(path) for path in settings.input_paths}
        self._image_locator = ImageLocator.from_source(settings.source, settings.image_directory)

    @property
    def label_parser(self) -> LabelParser:
        return self.label_type.create_label_parser(self.shortlist.build_label_formatter(self.label_type))

    def get_state(self, wait: bool = False, client: Client = ANONYMOUS_CLIENT) -> ReviewState:
        self._ensure_inputs_unchanged()
        decisions = self._load_decisions()
        assignment = self._assign_rows(client, decisions)
        undecided_rows = [row for row in range(len(self.shortlist.cards)) if row not in assignment.verdicts]
        unavailable_rows = assignment.unavailable_rows
        row = next((row for row in undecided_rows if row not in unavailable_rows), None)
        step = ReviewStep(
            row,
            is_exploration=row is not None and row < self.shortlist.informative_count,
            expected_error_count=0.0,
            should_stop=False,
            skipped_flagged_count=len(set(assignment.skipped_rows).intersection(undecided_rows)),
        )
        step = assignment.prioritize(step, self.has_card)
        return ReviewState(decisions, DecisionCounts.from_decisions(decisions), assignment, step)

    def has_card(self, row: int) -> bool:
        return row < len(self.shortlist.cards)

    def build_card(self, row: int, state: ReviewState) -> Card:
        card = self.shortlist.cards[row]
        # Only on Dask are there cards of decided rows, whose findings reveal the verdict.
        if self.is_partitioned and row in state.assignment.blind_rows:
            card = replace(card, finding=None, suggested=None, pattern_columns=())
        return replace(card, cells=[self._attach_thumbnail(cell) for cell in card.cells])

    def _attach_thumbnail(self, cell: DisplayCell) -> DisplayCell:
        if cell.kind != "image" or cell.image_uri:
            return cell
        path = self._image_locator.find_displayable_image(cell.text)
        return replace(cell, image_uri=encode_thumbnail(path, CARD_LIMITS.max_image_pixels))

    def get_row_keys(self, rows: Sequence[int]) -> list[str]:
        return [self._keys[row] for row in rows]

    def find_rows(self, keys: Sequence[str]) -> list[int]:
        return [self._row_by_key.get(key, -1) for key in keys]

    @property
    def _key_basis(self) -> KeyBasis:
        return self.shortlist.key_basis

    def _resolve_decisions(self, decisions: Sequence[Decision]) -> list[ResolvedDecision]:
        """Resolve each decision but an audit to its first row, so that it can be listed and undone."""

        def resolve_decision(decision: Decision) -> ResolvedDecision:
            if decision.kind == "audit":
                return ResolvedDecision.from_decision(decision, np.zeros(0, int), [])
            if (key := decision.keys[0]) not in self._row_by_key:
                self._keys.append(key)
                self._row_by_key[key] = len(self._keys) - 1
            return ResolvedDecision.from_decision(
                decision, np.array([self._row_by_key[key]]), decision.labels[:1]
            )

        return list(map(resolve_decision, decisions))

    def _find_edited_files(self) -> list[Path]:
        return [path for path, stamp in self._file_stamps.items() if get_file_stamp(path) != stamp]
