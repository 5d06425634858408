"""YAML reading and writing, with the line number of every key.

PyYAML parses the structure. Scalars are converted here, because PyYAML implements YAML 1.1, in
which `1e-3` is a string and `no` is a boolean. This module follows YAML 1.2.
"""

import re
from typing import Any, NamedTuple

import yaml
from typing_extensions import override

from nntrain.utils.errors import InputError
from nntrain.utils.limits import MAX_CONFIG_DEPTH, MAX_CONFIG_VALUES
from nntrain.utils.settings import KeyPath

# Scalars under these keys stay strings, exactly as written: a class may be named 010 or null.
LITERAL_KEYS = ("classes", "rename", "path")
# These two hold collections of names, so a scalar directly under them, such as null, is no name.
_COLLECTION_KEYS = ("classes", "rename")

_KEYWORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_DECIMAL_INTEGER = re.compile(r"[-+]?\d{1,30}(_\d{3}){0,9}")
_PREFIXED_INTEGER = re.compile(r"0x[0-9a-fA-F]{1,30}|0o[0-7]{1,30}")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NON_FINITE_FLOAT = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TAB_INDENTATION = re.compile(r"^ *\t", re.MULTILINE)
_TAG_PREFIX = "tag:yaml.org,2002:"
_TAG_TYPES = {"null": type(None), "bool": bool, "int": int, "float": float, "str": str}
# Wide enough that PyYAML never wraps a line.
_UNLIMITED_WIDTH = 2**20


class YamlDocument(NamedTuple):
    """A parsed YAML document.

    Attributes:
        value: The content, as dicts, lists and scalars. None for an empty document.
        line_numbers: The line of each key and list item, counted from 1.
        errors: Duplicate keys and invalid tags, which the caller reports with its own errors.
    """

    value: Any
    line_numbers: dict[KeyPath, int]
    errors: list[tuple[KeyPath, str]]


def parse_yaml(text: str, origin: str, *, literal_scalars: bool = False) -> YamlDocument:
    """Parse a YAML document.

    Args:
        text: The document.
        origin: The file name or option that error messages begin with.
        literal_scalars: Keep every scalar as a string, as under `LITERAL_KEYS`.

    Raises:
        InputError: The syntax is invalid, or the document is too large or too deeply nested.
    """
    try:
        _check_event_stream(text, origin)
        root = yaml.compose(text, _UntaggedLoader)
    except yaml.MarkedYAMLError as error:
        raise InputError(_describe_syntax_error(error, text, origin)) from None
    except yaml.YAMLError as error:
        raise InputError(f"{origin}: is not valid YAML: {error}") from None
    converter = _NodeConverter(origin)
    value = None if root is None else converter.convert(root, (), is_literal=literal_scalars)
    return YamlDocument(value, converter.line_numbers, converter.errors)


def dump_yaml(value: Any, *, inline: bool = False) -> str:
    """Serialize `value` so that `parse_yaml` reads it back. With `inline`, use a single line."""
    options: dict[str, Any] = {
        "Dumper": _Dumper,
        "sort_keys": False,
        "allow_unicode": True,
        "width": _UNLIMITED_WIDTH,
    }
    if inline:
        # Wrapping it in a list avoids the end-of-document marker that follows a bare scalar.
        text = str(yaml.dump([value], default_flow_style=True, **options))
        return text.removeprefix("[").removesuffix("]\n")
    return str(yaml.dump(value, default_flow_style=None, **options))


def _parse_scalar(text: str) -> Any:
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    if _DECIMAL_INTEGER.fullmatch(text):
        return int(text)
    if _PREFIXED_INTEGER.fullmatch(text):
        return int(text, 0)
    if _NON_FINITE_FLOAT.fullmatch(text):
        return float(text.replace(".", ""))
    if _FLOAT.fullmatch(text):
        return float(text)
    return text


def _describe_syntax_error(error: yaml.MarkedYAMLError, text: str, origin: str) -> str:
    mark = error.problem_mark or error.context_mark
    location = f"{origin}, line {mark.line + 1}" if mark else origin
    message = f"{location}: is not valid YAML: {error.problem}"
    if _TAB_INDENTATION.search(text):
        message += "; indent with spaces, not tabs"
    return message


def _check_event_stream(text: str, origin: str) -> None:
    """Check the size limits on the parser's events, before anything recurses or is built."""
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    depth = 0
    for event_count, event in enumerate(yaml.parse(text, loader)):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        _check_limits(depth, event_count, origin)


def _check_limits(depth: int, value_count: int, origin: str) -> None:
    if depth > MAX_CONFIG_DEPTH:
        raise InputError(f"{origin}: is nested more than {MAX_CONFIG_DEPTH} levels deep")
    if value_count > MAX_CONFIG_VALUES:
        raise InputError(f"{origin}: contains more than {MAX_CONFIG_VALUES:,} values")


class _UntaggedLoader(yaml.BaseLoader):
    """Gives a scalar a tag only if the document specifies one."""

    DEFAULT_SCALAR_TAG = ""  # type: ignore[misc]


class _NodeConverter:
    """Converts PyYAML's nodes to Python values, and collects line numbers and errors."""

    def __init__(self, origin: str) -> None:
        self.line_numbers: dict[KeyPath, int] = {}
        self.errors: list[tuple[KeyPath, str]] = []
        self._origin = origin
        self._value_count = 0

    def convert(self, node: yaml.Node, key_path: KeyPath, *, is_literal: bool) -> Any:
        # The event stream counts an alias as one value. Here it is expanded.
        self._value_count += 1
        _check_limits(len(key_path), self._value_count, self._origin)
        self.line_numbers.setdefault(key_path, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            return self._convert_scalar(node, key_path, is_literal=is_literal)
        if isinstance(node, yaml.SequenceNode):
            return [
                self.convert(item, (*key_path, index), is_literal=is_literal)
                for index, item in enumerate(node.value)
            ]
        return self._convert_mapping(node, key_path, is_literal=is_literal)

    def _convert_mapping(
        self, node: yaml.Node, key_path: KeyPath, *, is_literal: bool
    ) -> dict[str, Any]:
        merged: dict[str, Any] = {}  # From `<<` merge keys, which explicit keys override.
        mapping: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(key_node.value)
            child_path = (*key_path, key)
            line = key_node.start_mark.line + 1
            if key == "<<" and isinstance(value_node, yaml.MappingNode):
                merged |= self.convert(value_node, child_path, is_literal=is_literal)
            elif key in mapping:
                first_line = self.line_numbers[child_path]
                message = f"is given on line {first_line} and again on line {line}; keep one"
                self.errors.append((child_path, message))
            else:
                self.line_numbers[child_path] = line
                is_child_literal = is_literal or key in LITERAL_KEYS
                mapping[key] = self.convert(value_node, child_path, is_literal=is_child_literal)
        return merged | mapping

    def _convert_scalar(self, node: yaml.ScalarNode, key_path: KeyPath, *, is_literal: bool) -> Any:
        if node.tag:
            return self._convert_tagged_scalar(node, key_path)
        replaces_collection = bool(key_path) and key_path[-1] in _COLLECTION_KEYS
        is_name = is_literal and node.value != "" and not replaces_collection
        is_quoted = bool(node.style)
        return node.value if is_quoted or is_name else _parse_scalar(node.value)

    def _convert_tagged_scalar(self, node: yaml.ScalarNode, key_path: KeyPath) -> Any:
        tag = node.tag.removeprefix(_TAG_PREFIX)
        value = node.value if tag == "str" else _parse_scalar(node.value)
        if tag == "float" and type(value) is int:
            value = float(value)
        if type(value) is not _TAG_TYPES.get(tag):
            message = f"{node.value!r} cannot be read with the tag {tag}; remove the tag"
            self.errors.append((key_path, message))
        return value


class _Dumper(yaml.SafeDumper):
    """Quotes each string that would be read back as another type, and writes no aliases."""

    @override
    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_plain = _parse_scalar(data) == data and data.isprintable()
        return self.represent_scalar(f"{_TAG_PREFIX}str", data, None if is_plain else '"')

    @override
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)
