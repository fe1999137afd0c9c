"""Renders the Jinja of a dbt model in a sandbox, with stubs for dbt's functions, and keeps its line numbers."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sized
from time import monotonic
from typing import Any, Self, override

from jinja2 import ChainableUndefined, TemplateError, TemplateSyntaxError, Undefined, nodes, pass_context
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from leakcheck.flow.sql.text import UNKNOWN_IDENTIFIER, LineLocator, SqlError, SqlText

# The total size of the values that a template computes. A model with a thousand generated columns uses a tenth.
MAX_TEMPLATE_COST = 3_000_000
# Evaluating a node takes about as long as copying this many characters.
_NODE_COST = 10
# The cost limit ends a template first on any ordinary machine.
TIMEOUT_SECONDS = 10
MAX_INTEGER_BITS = 64
# Compiling this many takes about a second.
MAX_TEMPLATE_TAGS = 3000

# Two private use characters enclose the line number of the text that follows them.
_LINE_MARKER = re.compile("\ue000([0-9]{1,7})\ue001")
_QUERY_KEYWORD = re.compile(r"(?i)\b(?:select|join|over)\b")
# dbt's block tags. A snapshot's body is a query, and the others hold none.
_DBT_BLOCK_TAG = re.compile(r"\{%([-+]?)\s*(end)?(snapshot|test|docs|materialization)\b([^%]{0,500}?)([-+]?)%\}")
# The output of these is at most a small multiple of their input, except for `join` and `replace`.
_FILTERS = {"abs", "capitalize", "count", "d", "default", "dictsort", "first", "float", "int", "items", "join", "last"}
_FILTERS |= {"length", "list", "lower", "map", "max", "min", "reject", "rejectattr", "replace", "reverse", "select"}
_FILTERS |= {"selectattr", "sort", "string", "title", "trim", "unique", "upper"}
_METHODS = {"append", "endswith", "extend", "get", "items", "join", "keys", "lower", "lstrip", "pop", "replace"}
_METHODS |= {"rstrip", "split", "startswith", "strip", "title", "update", "upper", "values"}


class _Unknown(ChainableUndefined):
    """The value of an unknown macro or variable. It is false, and renders as an unknown identifier."""

    __slots__ = ()

    def __str__(self) -> str:
        return UNKNOWN_IDENTIFIER + re.sub(r"\W", "_", self._undefined_name or "")

    def __iter__(self) -> Iterator[Self]:
        yield type(self)()

    def _create_unknown(self, *args: object, **kwargs: object) -> Any:
        return type(self)()

    __call__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _create_unknown
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _create_unknown
    __lt__ = __le__ = __gt__ = __ge__ = _create_unknown


def render_template(source: str, locate_line: LineLocator) -> SqlText:
    """Return the SQL that `source` renders. Raises `SqlError`."""
    if source.count("{{") + source.count("{%") > MAX_TEMPLATE_TAGS:
        raise SqlError(f"the template has over {MAX_TEMPLATE_TAGS:,} tags", "split it into several models")
    environment, model_names = _MeteredEnvironment(), set[str]()
    try:
        tree = environment.parse(_DBT_BLOCK_TAG.sub(_replace_block_tag, re.sub("[\ue000\ue001]", " ", source)))
        tree = _Instrumenter().visit(tree)
        for node in tree.find_all(nodes.Filter):
            environment.filters.setdefault(
                node.name, _get_first_argument if node.name.startswith("as_") else _create_unknown
            )
        rendered = environment.from_string(tree.set_environment(environment)).render(_create_stubs(model_names))
    except TemplateSyntaxError as error:
        location = locate_line(min(error.lineno - 1, source.count("\n")))
        raise SqlError(f"the template does not parse: {error.message:.200}", "correct the syntax", location) from None
    except (TemplateError, ArithmeticError, AttributeError, LookupError, SyntaxError, TypeError, ValueError) as error:
        cause = f"the template cannot be rendered ({type(error).__name__}: {error!s:.100})"
        raise SqlError(cause, "list the compiled SQL under `code` instead") from None
    tokens = _LINE_MARKER.split(rendered)
    starts, line_indices, length = [0], [0], len(tokens[0])
    for line_number, text in zip(tokens[1::2], tokens[2::2], strict=True):
        starts.append(length)
        line_indices.append(min(max(int(line_number) - 1, 0), source.count("\n")))
        length += len(text)
    return SqlText(
        "".join(tokens[::2]),
        starts,
        lambda index: locate_line(line_indices[index]),
        frozenset(model_names),
        tuple(locate_line(line_number - 1) for line_number in environment.skipped_branch_lines),
    )


def _replace_block_tag(match: re.Match[str]) -> str:
    statement = "endif" if match[2] else f"if {match[3] == 'snapshot'}"
    return f"{{%{match[1]} {statement}{'\n' * match[0].count('\n')} {match[5]}%}}"


def _create_stubs(model_names: set[str]) -> dict[str, object]:
    """Return dbt's functions as they behave in a full refresh. `ref` adds its argument to `model_names`."""

    def resolve_model_name(*names: object, **options: object) -> str:
        model_names.add(name := _LINE_MARKER.sub("", str(names[-1])))
        return name

    def select_all(*args: object, relation_alias: object = None, **options: Any) -> str:
        excluded = ", ".join(map(str, options.get("except") or ()))
        return f"{f'{relation_alias}.' if relation_alias else ''}*{f' except ({excluded})' if excluded else ''}"

    macros = {
        "dateadd": lambda datepart, interval, from_date_or_timestamp: (
            f"dateadd({datepart}, {interval}, {from_date_or_timestamp})"
        ),
        "datediff": lambda first_date, second_date, datepart: f"datediff({datepart}, {first_date}, {second_date})",
        "date_trunc": lambda datepart, date: f"date_trunc('{datepart}', {date})",
        "current_timestamp": lambda: "current_timestamp",
        "star": select_all,
        "group_by": lambda n: "group by 1",
    }
    return {
        "ref": resolve_model_name,
        "source": lambda source_name, table_name: table_name,
        "var": lambda name, default=None: _Unknown(name=str(name)) if default is None else default,
        "is_incremental": lambda: False,
        "execute": False,
        "dbt": macros,
        "dbt_utils": macros,
    }


def _get_first_argument(value: object, *args: object, **kwargs: object) -> object:
    return value


def _create_unknown(*args: object, **kwargs: object) -> _Unknown:
    return _Unknown()


class _Instrumenter(NodeTransformer):
    """Marks the line of all literal text, and passes each computed value and loop item to the cost meter."""

    @override
    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Name) and node.node.name in ("config", "log"):
            return nodes.Const("", lineno=node.lineno)
        node = self.generic_visit(node)
        if isinstance(node, nodes.TemplateData):
            lines = enumerate(node.data.split("\n"), node.lineno)
            node.data = "\n".join(f"\ue000{line_number}\ue001{line}" for line_number, line in lines)
        elif isinstance(node, nodes.Output | nodes.Concat):
            node.nodes = [_wrap_in_filter(child, "charge_value") for child in node.nodes]
        elif isinstance(node, nodes.If):
            has_queries = [_has_query_text(branch) for branch in (node.body, [*node.elif_, *node.else_])]
            test = _UnknownMarker().visit(node.test)
            node.test = _wrap_in_filter(test, "select_branch", node.lineno, *has_queries)
        elif isinstance(node, nodes.For):
            node.iter = _wrap_in_filter(node.iter, "charge_items")
        elif isinstance(node, nodes.Filter) and node.node is not None:
            node.node = _wrap_in_filter(node.node, "charge_value")
        elif isinstance(node, nodes.List | nodes.Dict) or (isinstance(node, nodes.Tuple) and node.ctx == "load"):
            return _wrap_in_filter(node, "charge_value")
        return node


class _UnknownMarker(NodeTransformer):
    """Passes each variable, attribute and result in a condition to the filter that records unknown values."""

    @override
    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        is_lookup = isinstance(node := self.generic_visit(node), nodes.Name | nodes.Getattr | nodes.Call)
        return _wrap_in_filter(node, "record_unknown") if is_lookup else node


def _has_query_text(branch: Iterable[nodes.Node]) -> bool:
    return any(_QUERY_KEYWORD.search(text.data) for node in branch for text in node.find_all(nodes.TemplateData))


def _wrap_in_filter(node: nodes.Node, name: str, *arguments: int) -> nodes.Filter:
    return nodes.Filter(node, name, list(map(nodes.Const, arguments)), [], None, None, lineno=node.lineno)


class _MeteredEnvironment(SandboxedEnvironment):
    """A sandbox with no loader, which also limits the time and memory of a template."""

    intercepted_binops = frozenset(["+", "*", "**", "%"])

    def __init__(self) -> None:
        super().__init__(undefined=_Unknown, optimized=False, extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])
        self._cost, self._deadline = 0, monotonic() + TIMEOUT_SECONDS
        # The lines of the conditions on unknown values that skipped a branch with a query, a join or a window.
        self.skipped_branch_lines: dict[int, None] = {}
        self._has_read_unknown = False
        self.globals = {name: self.globals[name] for name in ("range", "dict", "namespace")}
        self.filters = {name: function for name, function in self.filters.items() if name in _FILTERS}
        self.filters |= {
            # A filter that takes the context is not evaluated at compile time.
            "charge_value": pass_context(lambda context, value: self._charge_value(value)),
            "charge_items": pass_context(lambda context, items: map(self._charge_value, items)),
            "record_unknown": pass_context(lambda context, value: self._record_unknown(value)),
            "select_branch": pass_context(lambda context, *arguments: self._select_branch(*arguments)),
            "join": lambda items, d="": self._call_method(str(self._charge_value(d)).join, items),
            "replace": lambda text, old, new: self._call_method(
                str(text).replace, *map(str, self._charge_value((old, new)))
            ),
            "int": lambda value, *args: value if isinstance(value, _Unknown) else int(value),
        }

    @override
    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._charge_cost(_NODE_COST * _NODE_COST)
        self._charge_value(args)
        if isinstance(getattr(function, "__self__", None), str | int | float | list | dict | tuple):
            return self._call_method(function, *args) if function.__name__ in _METHODS else _Unknown()
        return self._charge_value(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        is_numeric = isinstance(left, int | float) and isinstance(right, int | float)
        if operator == "+" and _Unknown in (type(left), type(right)) and str in (type(left), type(right)):
            return self._charge_value(f"{left}{right}")
        if (operator != "+" and not is_numeric) or (operator == "**" and abs(right) > MAX_INTEGER_BITS):
            return _Unknown()
        result = self._charge_value(super().call_binop(context, operator, left, right))
        return _Unknown() if isinstance(result, int) and result.bit_length() > MAX_INTEGER_BITS else result

    def _record_unknown(self, value: object) -> object:
        self._has_read_unknown |= isinstance(value, _Unknown)
        return value

    def _select_branch(self, condition: object, line_number: int, has_query: bool, has_else_query: bool) -> bool:
        if self._has_read_unknown and (has_else_query if condition else has_query):
            self.skipped_branch_lines[line_number] = None
        self._has_read_unknown = False
        return bool(condition)

    def _call_method(self, method: Any, *args: Any) -> Any:
        """Call `method`. The output of `join` and `replace` is charged before it is allocated."""
        if method.__name__ == "join":
            args = ([str(self._charge_value(item)) for item in args[0]],)
            self._charge_cost(len(method.__self__) * len(args[0]))
        elif method.__name__ == "replace":
            self._charge_cost(method.__self__.count(args[0]) * len(args[1]))
        return self._charge_value(method(*args))

    def _charge_value(self, value: Any) -> Any:
        """Charge the size of `value` with its nested values, which bounds the length of its text. Return `value`."""
        pending = [value]
        while pending:
            item = pending.pop()
            self._charge_cost(_NODE_COST + (len(item) if isinstance(item, str) else 0))
            if isinstance(item, Namespace):
                pending.append(object.__getattribute__(item, "__dict__"))
            elif isinstance(item, Mapping):
                pending += [*item, *item.values()]
            elif isinstance(item, Iterable) and isinstance(item, Sized):
                pending.extend(() if isinstance(item, str | LoopContext | Undefined) else item)
        return value

    def _charge_cost(self, cost: int) -> None:
        self._cost += cost
        if self._cost > MAX_TEMPLATE_COST or monotonic() > self._deadline:
            raise SqlError("the template exceeds the limit on its size or its rendering time", "shorten its loops")
