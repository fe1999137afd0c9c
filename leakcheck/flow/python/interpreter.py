"""The interpreter's state, and dispatch from AST nodes to their visitors."""

import ast
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from leakcheck.core.file_discovery import to_absolute_path
from leakcheck.core.inputs import format_path
from leakcheck.findings import Location, Severity
from leakcheck.flow.calls import CallRegistry, find_library_descriptions
from leakcheck.flow.cells import ParsedCell
from leakcheck.flow.gaps import AnalysisGap
from leakcheck.flow.graph import FlowGraph, ModelFit, ScriptTrace
from leakcheck.flow.python import step_costs
from leakcheck.flow.python.code_values import FunctionValue, ModuleValue
from leakcheck.flow.python.loop_state import ForwardPass, LoopState
from leakcheck.flow.python.taints import BranchCondition, HyperparameterTaint, LoopVariableTaint
from leakcheck.flow.python.values import (
    AbstractValue,
    DataValue,
    DictValue,
    LazyExpression,
    SequenceValue,
    VariableScope,
    create_unknown,
)
from leakcheck.flow.row_sets import RowSet, RowSource, SplitMethod, SplitOperation
from leakcheck.flow.sql.session import QuerySession
from leakcheck.flow.taints import ModelSelection, TaintSet
from leakcheck.spec.calls import CallDescription
from leakcheck.spec.model import Spec
lazy from leakcheck.flow.python.call_cache import CallCache
lazy from leakcheck.flow.python.frameworks.tasks import Task

# Where control goes after a statement: to the next one, out of the loop body, or out of the function.
type ControlFlow = Literal["next", "loop-exit", "function-exit"]

_EXPRESSION_VISITORS: dict[type, Callable[[Interpreter, Any], AbstractValue]] = {}
_STATEMENT_VISITORS: dict[type, Callable[[Interpreter, Any], ControlFlow | None]] = {}


class StepBudgetError(Exception):
    """The script has used more than `step_costs.MAX_STEPS` steps."""


def register_visitor[Visitor: Callable[..., object]](*node_types: type[ast.AST]) -> Callable[[Visitor], Visitor]:
    """Return a decorator that registers a function as the visitor of `node_types`."""

    def register_function(visitor: Visitor) -> Visitor:
        for node_type in node_types:
            visitors: dict[type, Any] = _EXPRESSION_VISITORS if issubclass(node_type, ast.expr) else _STATEMENT_VISITORS
            visitors[node_type] = visitor
        return visitor

    return register_function


def _visit_unsupported_node(interpreter: Interpreter, node: ast.expr | ast.stmt) -> AbstractValue:
    """Record a gap for syntax that a later Python version added."""
    interpreter.node = node
    cause = f"the syntax `{type(node).__name__}` was not analyzed"
    interpreter.record_gap(interpreter.get_location(), cause, "upgrade leakcheck")
    return create_unknown()


class ModuleFinder(Protocol):
    """Resolves `name` to a project module, relative to `package` if it is given."""

    def __call__(self, interpreter: Interpreter, name: str, package: ModuleValue | None) -> ModuleValue | None: ...


class StackFrame(Struct):
    """The activation record of a module, a function call or a lazy expression."""

    scope: VariableScope
    cell: ParsedCell
    function: FunctionValue | None = None
    return_values: list[AbstractValue] = field(default_factory=list)
    yielded_values: list[AbstractValue] = field(default_factory=list)
    expression: LazyExpression | None = None
    # The number of Polars column references that were evaluated without a context table.
    unbound_column_count: int = 0


class _SavedState(Struct):
    """Restores the state of `owner` on exit. Each call uses one, and `contextmanager` is several times as slow."""

    owner: Interpreter
    depths: tuple[int, int, int]
    fields: tuple[int, DataValue | None, ast.stmt, ast.expr | ast.stmt, bool]

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception_info: object) -> None:
        owner, (frame_depth, loop_depth, condition_depth) = self.owner, self.depths
        del owner.frames[frame_depth:], owner.loops[loop_depth:], owner.conditions[condition_depth:]
        owner.iteration_count, owner.context_table, owner.statement, owner.node, owner.is_per_row = self.fields


def _has_lazy_expression(values: Iterable[AbstractValue]) -> bool:
    return any(isinstance(value, DataValue) and value.lazy_expression for value in values)


class Interpreter:
    """The mutable state of one program's interpretation, including the dataflow graph under construction."""

    def __init__(self, spec: Spec, find_module: ModuleFinder, queries: QuerySession) -> None:
        self.spec, self.queries, self.root = spec, queries, queries.root
        self.project_calls = CallRegistry(spec.calls)
        self.find_module = find_module
        # Set only in the interpreter of `screening.ModuleScreen`, which also defers imports.
        self.call_cache: CallCache | None = None
        self.reset_state()

    def reset_state(self) -> None:
        """Start a new program."""
        self.graph = FlowGraph("code")
        self.gaps: list[AnalysisGap] = []
        # The abstract value that was last written to or read from each file.
        self.file_contents: dict[Hashable, AbstractValue] = {}
        # The keys of the written files, by the text of their paths.
        self.written_keys: dict[str, set[Hashable]] = {}
        # The contents of the written files, and the results of the functions that have no analyzed caller.
        self.exported_values: list[AbstractValue] = []
        # The cell, first line and last line of each string literal and file that may be part of a query.
        self.text_lines: list[tuple[ParsedCell, int, int]] = []
        self.last_query_result: DataValue | None = None
        self.argv: list[str] = []
        # The files that `%run` or a shell command is running, outermost first.
        self.run_stack: list[Path] = []
        # The calls that an orchestrator has yet to make, and the context that it passes to the running one.
        self.pending_tasks: list[Task] = []
        self.task_context: AbstractValue | None = None
        self.settings_cache: dict[Hashable, dict[str, Any]] = {}
        self.defined_functions: dict[ast.AST, FunctionValue] = {}
        self.called_functions: set[ast.AST] = set()
        self.selections: dict[Hashable, ModelSelection] = {}
        self.forward_passes: dict[ModelFit, ForwardPass] = {}
        # The forward passes whose gradients have been computed but not yet applied by an optimizer step.
        self.pending_passes: list[ForwardPass] = []
        # Whether a TensorFlow gradient tape is open.
        self.is_tape_recording = False
        self.frames: list[StackFrame] = []
        self.conditions: list[BranchCondition] = []
        # The table that Polars column expressions are resolved against.
        self.context_table: DataValue | None = None
        self.loops: list[LoopVariableTaint] = []
        self.loop_states: defaultdict[LoopVariableTaint, LoopState] = defaultdict(LoopState)
        # Whether the current code runs once per row, in a loop over rows or in a function passed to `apply`.
        self.is_per_row = False
        # The column names that the code has used on the rows of each source.
        self.column_names_by_source: dict[RowSource, set[str]] = {}
        # The product of the unrolled iteration counts of the enclosing loops.
        self.iteration_count = 1
        self.step_count = 0
        self.statement: ast.stmt = ast.Pass()
        # The node being interpreted. Graph nodes and taints that are created now take its location.
        self.node: ast.expr | ast.stmt = self.statement
        # Whether the code has a holdout split, or an operation that is a fit or a score on certain rows.
        self.may_use_model = False
        self._split_operations: dict[Hashable, SplitOperation] = {}

    @cached_property
    def display_root(self) -> str:
        return format_path(self.root)

    @property
    def scope(self) -> VariableScope:
        return self.frames[-1].scope

    @property
    def script(self) -> ScriptTrace:
        """The trace of the current script."""
        return self.graph.scripts[-1]

    def list_script_ancestors(self) -> list[Path]:
        """Return the current script's directory and its ancestors inside the project, nearest first, and the root."""
        parents = to_absolute_path(Path(self.script.path)).parents
        inner_parents = [parent for parent in parents if parent.is_relative_to(self.root)]
        return list(dict.fromkeys([parents[0], *inner_parents, self.root]))

    def find_descriptions(self, name: str) -> list[CallDescription]:
        """Return the descriptions of the callable `name`. The project's own take precedence over rules/calls/."""
        return self.project_calls.find_by_name(name) or find_library_descriptions(name)

    def evaluate_expression(self, node: ast.expr) -> AbstractValue:
        """Return the abstract value of `node`. A Polars expression with no context table is kept for later."""
        visitor, frame = _EXPRESSION_VISITORS.get(type(node), _visit_unsupported_node), self.frames[-1]
        previous_column_count = frame.unbound_column_count
        value = visitor(self, node)
        self.step_count += step_costs.compute_value_cost(value)  # `charge_steps`, inlined.
        if self.step_count > step_costs.MAX_STEPS:
            raise StepBudgetError
        if self.context_table:
            return self._resolve_lazy_expressions(value)
        if type(value) is DataValue and value.data_kind == "aggregate":
            if frame.unbound_column_count > previous_column_count:
                self.charge_steps(step_costs.compute_scope_copy_cost(frame.scope.variables))
                scope = replace(frame.scope, variables=dict(frame.scope.variables))
                value = replace(value, lazy_expression=LazyExpression(node, scope, frame.cell))
            frame.unbound_column_count += value.lazy_expression is not None
        elif type(value) is DataValue and value.data_kind in ("table", "grouped"):
            frame.unbound_column_count = previous_column_count  # A table's method has consumed the expressions.
        return value

    def bind_expression(self, value: AbstractValue, table: DataValue) -> AbstractValue:
        """Return `value` with its lazy expressions, such as `pandas.col("a")`, evaluated on `table`."""
        with self.restore_state_on_exit():
            self.context_table = table
            return self._resolve_lazy_expressions(value)

    def record_column_names(self, rows: RowSet, names: Iterable[str]) -> None:
        """Record that a table with `rows` has the columns `names`."""
        for term in rows:
            self.column_names_by_source.setdefault(term.source, set()).update(names)

    def _resolve_lazy_expressions(self, value: AbstractValue) -> AbstractValue:
        """Return `value` with its lazy Polars expressions reevaluated against the context table."""
        match value:
            case DataValue(lazy_expression=LazyExpression() as expression) if not self._is_being_resolved(expression):
                with self.restore_state_on_exit():
                    self.frames.append(StackFrame(expression.scope, expression.cell, expression=expression))
                    return self.evaluate_expression(expression.node)
            case SequenceValue() if _has_lazy_expression(value.items):
                return replace(value, items=[self._resolve_lazy_expressions(item) for item in value.items])
            case DictValue() if _has_lazy_expression(value.entries.values()):
                return replace(
                    value, entries={key: self._resolve_lazy_expressions(entry) for key, entry in value.entries.items()}
                )
        return value

    def _is_being_resolved(self, expression: LazyExpression) -> bool:
        """Detect a cycle: an outer variable that `expression` reads may have been rebound to `expression`."""
        return any(frame.expression is expression for frame in self.frames)

    def execute_block(self, statements: Sequence[ast.stmt]) -> ControlFlow:
        """Interpret `statements` up to the first jump, and return where control goes next."""
        for statement in statements:
            self.charge_steps()
            self.statement = self.node = statement
            if (visitor := _STATEMENT_VISITORS.get(type(statement))) is None:
                _visit_unsupported_node(self, statement)
            elif (control_flow := visitor(self, statement)) and control_flow != "next":
                return control_flow
        return "next"

    def charge_steps(self, step_count: int = 1) -> None:
        """Add `step_count` to the script's total, and raise StepBudgetError if it exceeds the budget."""
        self.step_count += step_count
        if self.step_count > step_costs.MAX_STEPS:
            raise StepBudgetError

    def restore_state_on_exit(self) -> _SavedState:
        """Return a context manager that unwinds the frames, loops and conditions that its block pushes."""
        return _SavedState(
            self,
            (len(self.frames), len(self.loops), len(self.conditions)),
            (self.iteration_count, self.context_table, self.statement, self.node, self.is_per_row),
        )

    @contextmanager
    def enter_row_scope(self, is_per_row: bool) -> Iterator[None]:
        """If `is_per_row`, interpret the block as code that runs once per row."""
        was_per_row = self.is_per_row
        self.is_per_row |= is_per_row
        try:
            yield
        finally:
            self.is_per_row = was_per_row

    def get_location(self) -> Location:
        """Return the source location of the current node."""
        node = self.node
        line, start = node.lineno, node.col_offset
        # In a multiline method chain, point to the method name.
        if type(node) is ast.Call and type(method := node.func) is ast.Attribute and (method.end_lineno or 0) > line:
            line, start = method.end_lineno or 0, max((method.end_col_offset or 0) - len(method.attr.encode()), 0)
        cell = self.frames[-1].cell
        self.step_count += step_costs.compute_text_cost(cell.lines[line - 1])
        return cell.locate_span(line, start, node.end_col_offset if node.end_lineno == line else None)

    def create_split(self, method: SplitMethod, key: Hashable = None, **fields: Any) -> SplitOperation:
        """Create a split operation at the current location, or reuse the one that has the same non-None `key`."""
        split_operation = SplitOperation(method, self.get_location(), **fields)
        self.may_use_model |= split_operation.subset_count > 0 and split_operation.is_explicit_split
        return split_operation if key is None else self.deduplicate_split(key, split_operation)

    def find_split(self, key: Hashable) -> SplitOperation | None:
        """Return the split operation that is registered under `key`, or None."""
        return self._split_operations.get(key)

    def deduplicate_split(self, key: Hashable, split_operation: SplitOperation) -> SplitOperation:
        """Return the first split operation that was registered under `key`."""
        canonical = self._split_operations.setdefault(key, split_operation)
        if split_operation.is_explicit_split and not split_operation.is_positional:
            canonical.location = split_operation.location  # Later evaluations cite the latest repetition of the split.
        return canonical

    def record_selection(self, key: Hashable, selection: ModelSelection) -> None:
        """Add `selection` to the graph, and index it by `key`."""
        self.selections[key] = selection
        self.graph.selections.append(selection)
        self.charge_steps(step_costs.compute_selection_cost(self.graph))

    def get_tuning_taints(self, taints: TaintSet) -> TaintSet:
        """Return a hyperparameter taint for each active loop whose variable is in `taints`."""
        return frozenset(HyperparameterTaint(loop) for loop in self.loops if loop in taints)

    def record_gap(self, location: Location, cause: str, fix: str, severity: Severity | None = None) -> None:
        """Record that the code at `location` was not analyzed. The arguments are those of `AnalysisGap`."""
        self.gaps.append(AnalysisGap(location, cause, fix, severity))
