"""Which clusters the step from one commit to another concerns."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from controller.clients.source import Snapshot
from controller.reviews.clusters import Clusters
from controller.reviews.merges import Version
from schemas.problems import Problem
from schemas.settings import SETTINGS_FILE


def changed_paths(old: Snapshot, new: Snapshot) -> set[str]:
    return {path for path, _ in old.files.items() ^ new.files.items()}


@dataclass(frozen=True)
class Change:
    old: Version
    new: Version

    def matters(self, conflicts: Iterable[str]) -> bool:
        """Whether it touches what the controller reads: a manifest, a secret, a chart, the settings."""
        old, new = self.old.commit.fleet, self.new.commit.fleet
        read = {SETTINGS_FILE, *old.sources.values(), *old.secrets.values(), *(p.file for p in old.problems)}
        return old != new or not read.isdisjoint({*self._paths, *conflicts})

    def concerned(self, clusters: Clusters) -> list[str]:
        old, new = self.old.commit, self.new.commit
        if new.settings.errors:
            return []  # they reject every cluster alike, which the errors say once
        keys = {*self._redeclared, *self._released(clusters)}
        if (old.settings.destroy, old.fleet.errors) == (new.settings.destroy, new.fleet.errors):
            return sorted(keys)
        listed = (
            key
            for key in self._perhaps_listed(clusters)
            if old.wish(key, clusters[key].load_record).digest
            != new.wish(key, clusters[key].load_record).digest
        )
        return sorted({*keys, *listed})

    def unknown_ids(self, clusters: Clusters) -> list[str]:
        """Newly listed under `destroy`, and no cluster's."""
        added = set(self.new.commit.settings.destroy) - set(self.old.commit.settings.destroy)
        records = (clusters[key].record for key in self._perhaps_listed(clusters)) if added else ()
        return sorted(added - {record.id for record in records if record})

    @cached_property
    def problems(self) -> tuple[Problem, ...]:
        """Not those that the branch already has in other files: they are no fault of this change."""
        new, known = self.new.commit, set(self.old.commit.fleet.problems)
        return tuple(
            problem
            for problem in new.fleet.problems
            if problem not in known or problem.file in self._paths or problem in new.settings.errors
        )

    @cached_property
    def _paths(self) -> set[str]:
        return changed_paths(self.old.snapshot, self.new.snapshot)

    @cached_property
    def _redeclared(self) -> set[str]:
        old, new = self.old.commit.fleet, self.new.commit.fleet
        return {
            key
            for key in old.sources.keys() | new.sources.keys()
            if (old.clusters.get(key), old.rejected.get(key))
            != (new.clusters.get(key), new.rejected.get(key))
            or (key in new.rejected and new.sources[key] in self._paths)
        }

    def _released(self, clusters: Clusters) -> Iterator[str]:
        """Ending a doubt about add-ons lets through the removals that it held back."""
        old, new = self.old.commit.fleet, self.new.commit.fleet
        if old.addons_in_doubt and not new.addons_in_doubt:
            for key, spec in new.clusters.items():
                if (record := clusters[key].record) and record.spec.addons != spec.addons:
                    yield key

    def _perhaps_listed(self, clusters: Clusters) -> Iterator[str]:
        """An id starts as its cluster's name does, which spares reading every record."""
        ids = {*self.old.commit.settings.destroy, *self.new.commit.settings.destroy}
        if stems := tuple(_letters(each.rpartition("-")[0]) for each in ids):
            yield from (key for key in clusters.recorded if _letters(key.partition("/")[2]).startswith(stems))


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
