"""A griffe extension: each function as ``help`` shows it, with the types that Python takes."""

import inspect
from typing import Annotated, Any, Protocol, get_args, get_origin

import griffe

import deconfounder as dc
from deconfounder.report.result import NamedTable


class AsCalled(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        if func.name not in dc.__all__ or func.parent.path != getattr(dc, func.name).__module__:
            return
        # griffe looks beneath decorators, and so misses the descriptions of shared parameters.
        function = getattr(dc, func.name)
        func.docstring.value = inspect.getdoc(function)
        parameters = inspect.signature(function).parameters
        for name, parameter in parameters.items():
            kind = parameter.annotation
            if get_origin(kind) is Annotated:
                kind = get_args(kind)[0]
                text = inspect.formatannotation(kind).replace("collections.abc.", "")
                func.parameters[name].annotation = None if kind is Any else text
        for section in func.docstring.parsed:
            if section.kind is griffe.DocstringSectionKind.parameters:
                section.value.sort(key=lambda entry: list(parameters).index(entry.name))

    def on_attribute_instance(self, *, node, attr, **_):
        if isinstance(node.obj, NamedTable):
            attr.value, attr.annotation = None, "DataFrame"
        # The docstring of a default value is that of its type, such as float.
        elif "property" not in attr.labels:
            attr.docstring = None

    def on_class_members(self, *, node, cls, **_):
        # A protocol's __init__ is a stand-in from typing, which griffe cannot follow.
        # A result's is for the analyses to call, and names their private parts.
        if Protocol in node.obj.__bases__ or issubclass(node.obj, dc.Result):
            cls.members.pop("__init__", None)
