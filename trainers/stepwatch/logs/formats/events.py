"""TensorBoard event files: scalars, text, histograms, and settings logged as text or hyperparameters."""

import re
import struct
from typing import Any

from google.protobuf.message import DecodeError

from stepwatch import media
from stepwatch.client.text import clean_name
from stepwatch.logs.formats import event_media
from stepwatch.logs.formats.messages import message_class
from stepwatch.logs.formats.tfrecord import RecordSplitter
from stepwatch.logs.sink import Sink
from stepwatch.logs.values import parse_dict, setting_of, time_of

_SESSION_START = 1
_HALF, _BFLOAT16 = 19, 14
# TensorFlow's DataType -> the struct code of its packed form, and the field that holds it otherwise.
_NUMERIC_TYPES = {
    1: ("f", "float_val"),
    2: ("d", "double_val"),
    3: ("i", "int_val"),
    4: ("B", "int_val"),
    5: ("h", "int_val"),
    6: ("b", "int_val"),
    9: ("q", "int64_val"),
    10: ("?", "bool_val"),
    _BFLOAT16: ("H", "half_val"),
    _HALF: ("H", "half_val"),
}
_SETTINGS_TAG = re.compile(r"(hyperparameters|hparams|args|config)(/text_summary)?", re.IGNORECASE)


class EventReader:
    """Each event is a row of its own, so that every point keeps its time."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._suffix = f"/{sink.line_name}" if sink.line_name else ""
        self._splitter = RecordSplitter(lambda offset: sink.skip(f"damaged record at byte {offset}"))
        self._parse = message_class("Event").FromString
        self._plugins: dict[str, bytes] = {}  # a tag's plugin may be named on its first event only
        self._purges_from: int | None = None

    def feed(self, data: bytes) -> None:
        for payload in self._splitter.feed(data):
            try:
                self._read_event(self._parse(payload))
            except DecodeError:
                self._sink.skip("a record that is no TensorBoard event")

    def pause(self) -> None:
        self._sink.release_media()

    def close(self) -> None:
        self.pause()
        if self._splitter.is_in_mid_record:
            self._sink.skip("the last record is cut off")

    def _read_event(self, event: Any) -> None:
        metrics = {}
        for value in event.summary.value:
            tag = value.tag.decode(errors="replace")
            if value.HasField("simple_value"):
                metrics[tag + self._suffix] = value.simple_value
            elif (number := self._read_tensor(tag, value)) is not None:
                metrics[tag + self._suffix] = number
            elif self._sink.options.keeps_media:
                self._read_media(tag, value, event.step, time_of(event.wall_time, earliest=1))
        if metrics:
            self._sink.add(
                event.step,
                metrics,
                time_of(event.wall_time, earliest=1),
                resumed=self._purges_from is not None,
                is_added=bool(self._suffix),
                purges_from=self._purges_from,
            )
            self._purges_from = None
            if "train/train_runtime" in metrics:  # Transformers' closing summary
                self._sink.facts.ended_at = event.step
        elif event.session_log.status == _SESSION_START:
            self._purges_from = event.step

    def _read_tensor(self, tag: str, value: Any) -> float | None:
        plugin = self._plugins.setdefault(tag, value.metadata.plugin_data.plugin_name)
        if plugin in (b"scalars", b""):
            return _scalar_in(value.tensor)
        if plugin == b"hparams":
            self._sink.facts.config.update(_hyperparameters(value.metadata.plugin_data.content))
        elif plugin == b"text" and _SETTINGS_TAG.fullmatch(tag) and value.tensor.string_val:
            self._sink.facts.config.update(_settings_in(value.tensor.string_val[0].decode(errors="replace")))
        return None

    def _read_media(self, tag: str, value: Any, step: int, time: float | None) -> None:
        name, plugin = clean_name(tag.removesuffix("/text_summary")) or "summary", self._plugins[tag]
        if plugin == b"text" and not _SETTINGS_TAG.fullmatch(tag.removeprefix("model_")):
            self._sink.add_media(media.Samples(name, step, event_media.samples_in(value.tensor), time))
        elif value.histo or plugin == b"histograms":
            proto = value.histo
            buckets = (
                event_media.buckets_in_proto(proto) if proto else event_media.buckets_in_tensor(value.tensor)
            )
            if bins := buckets and media.fitted_bins(name, step, *buckets, time):
                self._sink.add_media(bins)


def _scalar_in(tensor: Any) -> float | None:
    if tensor.dtype not in _NUMERIC_TYPES or any(dim.size != 1 for dim in tensor.tensor_shape.dim):
        return None
    code, field = _NUMERIC_TYPES[tensor.dtype]
    if tensor.tensor_content:
        if len(tensor.tensor_content) != struct.calcsize(f"<{code}"):
            return None
        (number,) = struct.unpack(f"<{code}", tensor.tensor_content)
    elif len(values := getattr(tensor, field)) == 1:
        number = values[0]
    else:
        return None
    if tensor.dtype == _HALF:
        (number,) = struct.unpack("<e", struct.pack("<H", number & 0xFFFF))
    elif tensor.dtype == _BFLOAT16:
        (number,) = struct.unpack("<f", struct.pack("<HH", 0, number & 0xFFFF))
    return float(number)


def _hyperparameters(content: bytes) -> dict[str, Any]:
    settings = {}
    for entry in message_class("HParamsData").FromString(content).session_start_info.hparams:
        for _, value in entry.value.ListFields():
            is_text = isinstance(value, bytes)
            settings[entry.key.decode(errors="replace")] = (
                value.decode(errors="replace") if is_text else value
            )
    return settings


def _settings_in(text: str) -> dict[str, Any]:
    """Transformers logs its arguments as JSON, and CleanRL as a Markdown table."""
    if text.lstrip().startswith("{"):
        return parse_dict(text) or {}
    rows = re.findall(r"^\|([^|\n]+)\|(.*)\|$", text, re.MULTILINE)
    return {name.strip(): setting_of(value) for name, value in rows[2:]}
