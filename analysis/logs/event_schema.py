"""The fields of TensorBoard's protocol buffers that hold scalars and hyperparameters.

The numbers are those of event.proto, summary.proto, tensor.proto and the hparams plugin's plugin_data.proto.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# By message, each field's number and type. Tags are bytes, so that invalid UTF-8 does not fail a parse.
_MESSAGES = {
    "Event": {"wall_time": (1, "double"), "step": (2, "int64"), "summary": (5, "Summary")},
    "Summary": {"value": (1, "repeated Value")},
    "Value": {
        "tag": (1, "bytes"),
        "simple_value": (2, "float"),
        "tensor": (8, "Tensor"),
        "metadata": (9, "Metadata"),
    },
    "Metadata": {"plugin_data": (1, "PluginData")},
    "PluginData": {"plugin_name": (1, "bytes"), "content": (2, "bytes")},
    "Tensor": {
        "dtype": (1, "int32"),
        "tensor_content": (4, "bytes"),
        "float_val": (5, "repeated float"),
        "double_val": (6, "repeated double"),
        "int_val": (7, "repeated int32"),
        "string_val": (8, "repeated bytes"),
        "int64_val": (10, "repeated int64"),
        "bool_val": (11, "repeated bool"),
        "half_val": (13, "repeated int32"),
    },
    "HParamsPluginData": {"session_start_info": (3, "SessionStartInfo")},
    "SessionStartInfo": {"hparams": (1, "repeated HParam")},
    "HParam": {"key": (1, "bytes"), "value": (2, "HParamValue")},
    "HParamValue": {"number_value": (2, "double"), "string_value": (3, "bytes"), "bool_value": (4, "bool")},
}


@cache
def get_message_class(name: str) -> Any:
    """Return the class of a message. It has its own pool, so it does not conflict with TensorBoard's."""
    field_class = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="events.proto", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for field_name, (number, declaration) in fields.items():
            modifier, _, type_name = declaration.rpartition(" ")
            label = field_class.LABEL_REPEATED if modifier else field_class.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if type_name in _MESSAGES:
                field.type, field.type_name = field_class.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field_class, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
