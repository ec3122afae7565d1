"""The base class of options, specs and stored records."""

from pydantic import BaseModel, ConfigDict


class FrozenModel(BaseModel):
    """An immutable record that is stored as JSON. A field's alias is its stored key."""

    # Schemas are built on first use, since a command needs only a few of the many models.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        ser_json_inf_nan="constants",
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )
