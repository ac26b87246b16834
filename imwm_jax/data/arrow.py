"""Columns of Arrow values, as Lance, Parquet and Arrow files hold them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imwm_jax.core.errors import InputError, optional
from imwm_jax.data.files import ContentError, reading
from imwm_jax.data.table import (
    Column,
    Read,
    as_slice,
    check_chunk_size,
    decoded,
    joined,
    stack_rows,
)


def pyarrow(module: str = "") -> Any:
    return optional(f"pyarrow.{module}".rstrip("."), "data")


def is_numeric(kind: Any) -> bool:
    """Says whether an Arrow type is a number, or lists of numbers."""
    types = pyarrow().types
    kind = getattr(kind, "storage_type", kind)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return is_numeric(kind.value_type)
    return types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)


def is_binary(kind: Any) -> bool:
    """Says whether an Arrow type is bytes, or Hugging Face's image struct that contains them."""
    types = pyarrow().types
    kind = getattr(kind, "storage_type", kind)
    if types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind)


def to_numpy(values: Any) -> np.ndarray:
    """Converts numbers, even lists of them, or encoded images. A missing number becomes NaN."""
    arrow = pyarrow()
    if isinstance(values, arrow.ChunkedArray):
        return stack_rows([to_numpy(chunk) for chunk in values.chunks if len(chunk)])
    values = getattr(values, "storage", values)
    if arrow.types.is_struct(values.type):  # An image, as Hugging Face stores one.
        values = values.field("bytes")
    if is_binary(values.type):
        return decoded(values.to_pylist())
    if not is_numeric(values.type):
        raise ContentError(f"has type {values.type}. Store numbers or encoded images in it.")
    if not values.type.num_fields:
        return values.to_numpy(zero_copy_only=False)
    sizes = pyarrow("compute").list_value_length(values).to_numpy(zero_copy_only=False)
    if values.null_count or (sizes != sizes[0]).any():
        raise ContentError("has rows that are null or differ in length. Store all in one shape.")
    inner = to_numpy(values.flatten())
    return inner.reshape(len(values), -1, *inner.shape[1:])


def probed(name: object, field: Any, rows: int, read: Read, chunked: bool = False) -> Column:
    is_image = not is_numeric(field.type)
    try:
        with reading(name, field.name):
            return dataclasses.replace(Column.probed(rows, read, chunked), is_image=is_image)
    except InputError as fault:
        return Column.from_fault(fault, is_image)


def parquet_columns(
    name: object, files: Sequence[Path], wanted: Callable[[Any], bool]
) -> dict[str, Column]:
    """Returns the columns whose field is `wanted`, of Parquet `files` that lie end to end."""
    parquet, groups, sizes = pyarrow("parquet"), [], []
    for file in files:
        with reading(file):
            layout = parquet.read_metadata(file)
            for number in range(layout.num_row_groups):
                part = layout.row_group(number)
                counts = [part.column(i).num_values for i in range(part.num_columns)]
                check_chunk_size("a row group", max(*counts, part.total_byte_size // 4))
                groups.append((file, number))
                sizes.append(part.num_rows)

    # Parsing the footer again for each row group would take quadratic time.
    read_metadata = functools.lru_cache(maxsize=2)(parquet.read_metadata)

    @functools.lru_cache(maxsize=2)
    def group(column: str, part: int) -> Any:
        file, number = groups[part]
        with (
            reading(file, column),
            parquet.ParquetFile(file, metadata=read_metadata(file)) as source,
        ):
            table = source.read_row_group(number, [column], use_threads=False)
            if not table.num_columns:
                raise ContentError(f"is missing, but {files[0].name} has it. Add it to this file.")
            return table.column(0)

    def column(field: Any) -> Column:
        read = joined(sizes, lambda part, rows: to_numpy(group(field.name, part)[as_slice(rows)]))
        return probed(name, field, sum(sizes), read, chunked=True)

    return {x.name: column(x) for x in parquet.read_schema(files[0]) if wanted(x)}
