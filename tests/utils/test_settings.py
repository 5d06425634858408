"""Validation, serialization and registries of settings."""

from typing import Annotated

import pytest
from pydantic import Field, ValidationError

from nntrain.utils.settings import (
    Fraction,
    NamedSettings,
    PositiveInt,
    Settings,
    parse_by_name,
    to_config_value,
)
from tests.support.workers import create_pool


class Filter(NamedSettings):
    pass


class Blur(Filter):
    name = "blur"
    radius: PositiveInt = 1


class Invert(Filter):
    name = "invert"

    def to_config(self):
        return self.name


class InternalFilter(Filter):
    name = "internal"
    is_registered = False


class Pipeline(Settings):
    filter: Annotated[Filter, parse_by_name(Filter)] = Blur()
    sizes: tuple[int, ...] = (1, 2)
    foreground: Fraction = Field(default=0.5, alias="ink")


def get_only_error(function, *args, **kwargs):
    with pytest.raises(ValidationError) as raised:
        function(*args, **kwargs)
    [error] = raised.value.errors()
    return error["loc"], error["msg"]


def test_replace_returns_copy_with_changes():
    original = Pipeline(filter="invert")
    copy = original.replace(foreground=0.25)
    assert copy.foreground == 0.25
    assert copy.filter is original.filter
    assert original.foreground == 0.5


def test_replace_marks_only_given_fields_as_set():
    copy = Pipeline(sizes=[3]).replace(foreground=0.25)
    assert copy.model_fields_set == {"sizes", "foreground"}


def test_replace_converts_values():
    assert Pipeline().replace(filter={"name": "blur", "radius": 3}).filter == Blur(radius=3)


def test_replace_rejects_invalid_value():
    error = get_only_error(Blur().replace, radius=0)
    assert error == (("radius",), "should be greater than 0, not 0")


def test_replace_rejects_unknown_field():
    error = get_only_error(Blur().replace, radios=2)
    assert error == (("radios",), "unknown key; did you mean 'radius'?")


def test_field_is_accepted_by_name_or_alias():
    assert Pipeline(ink=0.1) == Pipeline(foreground=0.1)


def test_unknown_key_suggests_alias():
    assert get_only_error(Pipeline, inc=0.1) == (("inc",), "unknown key; did you mean 'ink'?")


def test_to_dict_uses_aliases_and_config_forms():
    pipeline = Pipeline(filter="invert")
    record = pipeline.to_dict()
    assert list(record.items()) == [("filter", "invert"), ("sizes", [1, 2]), ("ink", 0.5)]
    assert Pipeline.model_validate(record) == pipeline


def test_to_config_value_converts_nested_containers():
    value = {"filters": (Blur(), Invert())}
    assert to_config_value(value) == {"filters": [{"name": "blur", "radius": 1}, "invert"]}


def test_nested_error_has_full_key_path():
    key_path, _ = get_only_error(Pipeline, filter={"name": "blur", "radius": "wide"})
    assert key_path == ("filter", "radius")


def test_registry_holds_only_registered_subclasses():
    assert Filter.get_registry() == {"blur": Blur, "invert": Invert}
    assert Blur.get_registry() == {"blur": Blur}


def test_unknown_name_suggests_match_and_plugin_option():
    key_path, message = get_only_error(Filter.parse, {"name": "blurr"})
    assert key_path == ("name",)
    assert "unknown name 'blurr'; did you mean 'blur'?" in message
    assert "--plugin MODULE" in message


def test_mapping_without_name_lists_choices():
    with pytest.raises(ValueError, match="requires the key 'name', one of: blur, invert"):
        Filter.parse({"radius": 2})


def test_duplicate_name_is_rejected():
    with pytest.raises(TypeError, match="'blur' is already registered"):

        class OtherBlur(Filter):
            name = "blur"


def test_class_may_be_redefined():
    class Family(NamedSettings):
        pass

    for _ in range(2):

        class Member(Family):
            name = "member"

    assert Family.lookup_class("member") is Member


def test_class_that_is_pickled_by_value_is_registered_in_worker(monkeypatch):
    monkeypatch.setattr(Filter, "_registry", {})

    class Sharpen(Filter):
        name = "sharpen"

    def is_class_registered(worker, instance):
        return Filter.lookup_class("sharpen") is type(instance)

    with create_pool(2) as pool:
        assert pool.run(2, is_class_registered, Sharpen()) == [True, True]
