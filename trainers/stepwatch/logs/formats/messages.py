"""The fields of TensorBoard's and W&B's protocol buffers that we read, so that we need neither package."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

# Message -> field -> (number, type). A * repeats. Text is read as bytes, which cannot fail to decode.
_MESSAGES = {
    # TensorBoard
    "Event": {
        "wall_time": (1, "double"),
        "step": (2, "int64"),
        "summary": (5, "Summary"),
        "session_log": (7, "SessionLog"),
    },
    "SessionLog": {"status": (1, "int32")},
    "Summary": {"value": (1, "*Value")},
    "Value": {
        "tag": (1, "bytes"),
        "simple_value": (2, "float"),
        "histo": (5, "bytes"),  # a Histogram, which is parsed only if it is wanted
        "tensor": (8, "Tensor"),
        "metadata": (9, "Metadata"),
    },
    "Histogram": {
        "min": (1, "double"),
        "max": (2, "double"),
        "bucket_limit": (6, "*double"),
        "bucket": (7, "*double"),
    },
    "Metadata": {"plugin_data": (1, "PluginData")},
    "PluginData": {"plugin_name": (1, "bytes"), "content": (2, "bytes")},
    "Tensor": {
        "dtype": (1, "int32"),
        "tensor_shape": (2, "Shape"),
        "tensor_content": (4, "bytes"),
        "float_val": (5, "*float"),
        "double_val": (6, "*double"),
        "int_val": (7, "*int32"),
        "string_val": (8, "*bytes"),
        "int64_val": (10, "*int64"),
        "bool_val": (11, "*bool"),
        "half_val": (13, "*int32"),
    },
    "Shape": {"dim": (2, "*Dimension")},
    "Dimension": {"size": (1, "int64")},
    "HParamsData": {"session_start_info": (3, "SessionStart")},
    "SessionStart": {"hparams": (1, "*HParam")},
    "HParam": {"key": (1, "bytes"), "value": (2, "HParamValue")},
    "HParamValue": {"number_value": (2, "double"), "string_value": (3, "bytes"), "bool_value": (4, "bool")},
    # W&B
    "Record": {
        "history": (2, "History"),
        "output": (4, "Output"),
        "config": (5, "Config"),
        "metric": (12, "Metric"),
        "output_raw": (13, "Output"),
        "run": (17, "Run"),
        "exit": (18, "Exit"),
    },
    "History": {"item": (1, "*Item")},
    "Config": {"update": (1, "*Item")},
    "Item": {"key": (1, "bytes"), "nested_key": (2, "*bytes"), "value_json": (16, "bytes")},
    "Output": {"output_type": (1, "int32"), "timestamp": (2, "Timestamp"), "line": (3, "bytes")},
    "Metric": {"name": (1, "bytes"), "glob_name": (2, "bytes"), "step_metric": (4, "bytes")},
    "Run": {"config": (4, "Config"), "display_name": (8, "bytes"), "start_time": (17, "Timestamp")},
    "Timestamp": {"seconds": (1, "int64")},
    "Exit": {"exit_code": (1, "int32")},
}


def message_class(name: str) -> Any:
    return _classes()[f"events.{name}"]


@cache
def _classes() -> dict[str, Any]:
    """They go into a pool of their own, so that nothing clashes with a TensorBoard in the same process."""
    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="events.proto", package="events", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for field_name, (number, declared) in fields.items():
            kind = declared.lstrip("*")
            label = field_proto.LABEL_OPTIONAL if kind == declared else field_proto.LABEL_REPEATED
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".events.{kind}"
            else:
                field.type = getattr(field_proto, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])
