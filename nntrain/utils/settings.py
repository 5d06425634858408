"""Immutable, validated records that are also their own config entries."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError, core_schema
from typing_extensions import override

from nntrain.utils import plugins
from nntrain.utils.formatting import suggest_name

PositiveInt = Annotated[int, Field(strict=True, gt=0, lt=2**31)]
NonNegativeInt = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
PositiveFloat = Annotated[float, Field(strict=True, gt=0)]
NonNegativeFloat = Annotated[float, Field(strict=True, ge=0)]
Fraction = Annotated[float, Field(strict=True, ge=0, lt=1)]
JsonSchema = dict[str, Any]
# The keys and list indices that lead to a nested value, such as ("model", "layers", 0).
KeyPath = tuple[int | str, ...]

# The pydantic error type of a message that is ready to be shown to the user.
INVALID_SETTING = "invalid_setting"
# An invalid value can be a whole array, which would bury the rest of the message.
MAX_QUOTED_VALUE_LENGTH = 60


def create_validation_error(*problems: tuple[KeyPath, str]) -> ValidationError:
    """Create an error with which a validator can point to keys inside the value that it checks.

    Args:
        *problems: Pairs of a key path, relative to the validated value, and a message.
    """
    details = []
    for key_path, message in problems:
        error_type = PydanticCustomError(INVALID_SETTING, "{message}", {"message": message})
        details.append(InitErrorDetails(type=error_type, loc=key_path, input=None))
    return ValidationError.from_exception_data("config", details)


class Settings(BaseModel):
    """An immutable record that rejects unknown keys and reports errors in user-facing terms.

    A field whose key in configs or checkpoints differs from its attribute name declares that key
    with `Field(alias=...)`. The constructor accepts either spelling.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        populate_by_name=True,
        defer_build=True,  # A command builds only the validators that it uses.
    )

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with new values for some fields.

        The unchanged fields are validated again, so every validator must accept its own output.
        A field that was left at its default stays out of `model_fields_set`.

        Raises:
            ValidationError: If a name is not a field or the new record is invalid.
        """
        values = {name: getattr(self, name) for name in self.model_fields_set} | changes
        return self.model_validate({self._get_key(name): value for name, value in values.items()})

    def to_dict(self) -> dict[str, Any]:
        """Return all fields under their stored keys, with nested settings in config form."""
        return {
            self._get_key(name): to_config_value(getattr(self, name))
            for name in type(self).model_fields
        }

    def to_config(self) -> Any:
        """Return the form that this record has in a config file. A subclass may abbreviate it."""
        return self.to_dict()

    @classmethod
    def _get_key(cls, field_name: str) -> str:
        """Return the key under which a field is stored in configs and checkpoints."""
        field = cls.model_fields.get(field_name)
        return field.alias if field and field.alias else field_name

    @model_validator(mode="wrap")
    @classmethod
    def _translate_errors(cls, value: Any, validate: Callable[[Any], Self]) -> Self:
        try:
            return validate(value)
        except ValidationError as error:
            problems = [(details["loc"], cls._format_error(details)) for details in error.errors()]
            raise create_validation_error(*problems) from None

    @classmethod
    def _format_error(cls, error: ErrorDetails) -> str:
        """Turn a pydantic error into a message that follows the key path and includes the fix."""
        value = repr(error["input"])[:MAX_QUOTED_VALUE_LENGTH]
        keys = [cls._get_key(name) for name in cls.model_fields]
        match error["type"]:
            case "extra_forbidden" if keys:
                return f"unknown key; {suggest_name(error['loc'][-1], keys)}"
            case "extra_forbidden":
                return "unknown key; this entry has no options, so remove it"
            case "missing":
                return "is required; add it"
            case "model_type":
                return f"should be a mapping with keys such as {', '.join(keys)}"
            case "literal_error":
                # pydantic gives the choices only as text: "'a', 'b' or 'c'".
                choices = error["ctx"]["expected"].split("'")[1::2]
                return f"{value} is not valid; {suggest_name(error['input'], choices)}"
            case error_type if error_type in (INVALID_SETTING, "value_error"):
                return error["msg"].removeprefix("Value error, ")
        return f"{error['msg'].removeprefix('Input ')}, not {value}"


def to_config_value(value: Any) -> Any:
    """Recursively convert settings to their config form, and tuples to lists."""
    if isinstance(value, Settings):
        return value.to_config()
    if isinstance(value, list | tuple):
        return [to_config_value(item) for item in value]
    if isinstance(value, dict):
        return {key: to_config_value(item) for key, item in value.items()}
    return value


class NamedSettings(Settings):
    """Settings of a component that a config selects by name: `adam` or `{name: adam, lr: 0.1}`.

    Each direct subclass, such as `Layer`, is the base of a family with its own registry. A class
    in the family is registered when its body defines `name`.

    Attributes:
        name: The name of the class in configs and checkpoints.
        is_registered: False for an internal class that a config must not select.
    """

    name: ClassVar[str]
    is_registered: ClassVar[bool] = True
    _registry: ClassVar[dict[str, type["NamedSettings"]]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if NamedSettings in cls.__bases__:
            cls._registry = {}
        cls._register_class()

    @override
    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(state)
        # cloudpickle rebuilds a class from a user's script by creating it empty and then setting
        # its attributes, so in a worker process `__init_subclass__` has seen no `name`.
        if getattr(self, "name", None) not in self._registry:
            self._register_class()

    @classmethod
    def _register_class(cls) -> None:
        if "name" not in vars(cls) or not cls.is_registered:
            return
        existing_class = cls._registry.get(cls.name, cls)
        # A class may be redefined, as happens when a notebook cell runs twice.
        if repr(existing_class) != repr(cls):
            raise TypeError(
                f"the name '{cls.name}' is already registered by {existing_class}; "
                f"give {cls.__qualname__} a different name"
            )
        cls._registry[cls.name] = cls

    @classmethod
    def get_registry(cls) -> dict[str, type[Self]]:
        """Return the registered subclasses of this class by name, in order of definition."""
        return {
            name: subclass for name, subclass in cls._registry.items() if issubclass(subclass, cls)
        }

    @classmethod
    def get_plugin_name(cls) -> str | None:
        """Return the `--plugin` argument that defines this class.

        Returns:
            A module name or a file name. None for a class of nntrain or of the running script.
        """
        return plugins.get_plugin_name(cls.__module__)

    @classmethod
    def lookup_class(cls, name: object, key_path: KeyPath = ()) -> type[Self]:
        """Return the subclass that is registered as `name`.

        Raises:
            ValidationError: At `key_path`, if there is no such subclass.
        """
        registry = cls.get_registry()
        if not isinstance(name, str) or name not in registry:
            message = (
                f"unknown name {name!r}; {suggest_name(name, registry)} "
                "(a name from a plugin requires --plugin MODULE)"
            )
            raise create_validation_error((key_path, message))
        return registry[name]

    @classmethod
    def parse(cls, entry: Any) -> Self:
        """Create an instance from a name or a mapping with a `name` key, or return an instance.

        Raises:
            ValueError: If the name is missing or unknown, or an option is invalid.
        """
        if isinstance(entry, cls):
            return entry
        if not isinstance(entry, dict):
            return cls.lookup_class(entry).model_validate({})
        if "name" not in entry:
            raise ValueError(f"requires the key 'name', one of: {', '.join(cls.get_registry())}")
        options = {key: value for key, value in entry.items() if key != "name"}
        return cls.lookup_class(entry["name"], ("name",)).model_validate(options)

    @classmethod
    def get_entry_schema(cls) -> JsonSchema:
        """Return the JSON schema of the config entries that `parse` accepts."""
        registry = cls.get_registry()
        mapping_schemas = []
        for name, subclass in registry.items():
            schema = subclass.model_json_schema()
            schema["properties"]["name"] = {"const": name}
            mapping_schemas.append(schema)
        return {"anyOf": [{"enum": list(registry)}, *mapping_schemas]}

    @override
    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, **super().to_dict()}


@dataclass(frozen=True)
class CustomParser:
    """`Annotated` metadata for a field that can be written in several forms.

    A union type would report one error per alternative; a parser reports a single error.

    Attributes:
        parse: Converts any accepted form, including its own output, to the field's value.
        get_schema: Returns the JSON schema of the accepted forms.
    """

    parse: Callable[[Any], Any]
    get_schema: Callable[[], JsonSchema]

    def __get_pydantic_core_schema__(self, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(self.parse)

    def __get_pydantic_json_schema__(self, *_: Any) -> JsonSchema:
        return self.get_schema()


def parse_by_name(family: type[NamedSettings]) -> CustomParser:
    """Return the parser for a field that holds any registered subclass of `family`."""
    return CustomParser(family.parse, family.get_entry_schema)
