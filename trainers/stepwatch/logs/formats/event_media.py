"""TensorBoard's text as samples, and its histograms in both styles."""

import re
from array import array
from typing import Any

from stepwatch.logs.formats.messages import message_class
from stepwatch.media import Sample, fitted_sample

_FLOAT, _DOUBLE = 1, 2  # of TensorFlow's DataType
_VERL_SAMPLE = re.compile(r"(?:^|\n)### Sample \d+\n\*\*Input:\*\* ")

Buckets = tuple[list[float], list[float]]  # edges and counts


def samples_in(tensor: Any) -> list[Sample]:
    """A row for each text, or for each row of a table of them."""
    texts = [text.decode(errors="replace") for text in tensor.string_val]
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if len(shape) == 2 and (width := shape[1]) > 1:
        cells = (texts[start : start + width] for start in range(0, len(texts), width))
        return [fitted_sample(dict(enumerate(row, 1))) for row in cells]
    return [fitted_sample(row) for text in texts for row in _generations_in(text) or [{"text": text}]]


def _generations_in(text: str) -> list[Sample] | None:
    """verl writes a step's validation samples as one page of Markdown."""
    rows: list[Sample] = []
    for section in _VERL_SAMPLE.split(text)[1:]:
        prompt, _, rest = section.partition("\n\n**Output:** ")
        output, _, score = rest.rpartition("\n\n**Score:** ")
        try:
            rows.append({"input": prompt, "output": output, "score": float(score.partition("\n")[0])})
        except ValueError:
            return None
    return rows


def buckets_in_proto(encoded: bytes) -> Buckets:
    """PyTorch's style gives each bucket's upper limit, which for the outer ones may be far from any value."""
    histogram = message_class("Histogram").FromString(encoded)
    low, high = histogram.min, histogram.max
    return [low, *(max(min(limit, high), low) for limit in histogram.bucket_limit)], list(histogram.bucket)


def buckets_in_tensor(tensor: Any) -> Buckets | None:
    """TensorFlow's style is a row of two edges and a count for each bucket."""
    if tensor.dtype not in (_FLOAT, _DOUBLE):
        return None
    cells = array("f", tensor.float_val) if tensor.dtype == _FLOAT else array("d", tensor.double_val)
    if len(tensor.tensor_content) % cells.itemsize == 0:
        cells.frombytes(tensor.tensor_content)
    if not cells or len(cells) % 3:
        return None
    return [cells[0], *cells[1::3]], list(cells[2::3])
