"""The registry of sources."""

from typing import Any

from duti.errors import DutiError
from duti.io.options import DEFAULT_READ_OPTIONS, ReadOptions
from duti.io.sources.base import Source
from duti.io.sources.conll import ConllSource
from duti.io.sources.conll_shards import ConllShardSource
from duti.io.sources.database import DatabaseSource
from duti.io.sources.file import FileSource
from duti.io.sources.frame import FrameSource
from duti.io.sources.hugging_face import HuggingFaceSource
from duti.io.sources.hugging_face_directory import (
    HubDatasetSource,
    PartitionedHubDatasetSource,
    SavedDatasetSource,
)
from duti.io.sources.image_directory import ImageDirectorySource
from duti.io.sources.parquet_directory import ParquetDirectorySource
from duti.io.sources.partitioned_shards import PartitionedSavedDatasetSource, PartitionedShardSource
from duti.io.sources.shards import ShardSource

# Later entries take precedence. The first two together accept every location.
SOURCES: dict[str, type[Source]] = {
    "frame": FrameSource,
    "file": FileSource,
    "conll": ConllSource,
    "hugging_face": HuggingFaceSource,
    "parquet_directory": ParquetDirectorySource,
    "shards": ShardSource,
    "conll_shards": ConllShardSource,
    "hub_dataset": HubDatasetSource,
    "saved_dataset": SavedDatasetSource,
    "database": DatabaseSource,
    "image_directory": ImageDirectorySource,
}
# What reads each source's locations on Dask. A single file is taken to be Parquet.
PARTITIONED_SOURCES: dict[type[Source], type[Source]] = {
    FileSource: ParquetDirectorySource,
    HubDatasetSource: PartitionedHubDatasetSource,
    ShardSource: PartitionedShardSource,
    SavedDatasetSource: PartitionedSavedDatasetSource,
}


def open_source(
    location: Any, partitioned: bool = False, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> Source:
    """Return the source for `location`, without reading it; a `PartitionedSource` if `partitioned`."""
    source_type = next(entry for entry in reversed(SOURCES.values()) if entry.can_open(location))
    if not partitioned or source_type.is_partitioned:
        return source_type(location, options)
    if source_type not in PARTITIONED_SOURCES:
        raise DutiError("Only Parquet files and shards can be checked on Dask. Leave out --scheduler.")
    return PARTITIONED_SOURCES[source_type](location, options)
