"""Visitors for the statements that choose among blocks: `if`, `match`, `try`, and a `with` that catches exceptions."""

import ast
from collections.abc import Sequence

from leakcheck.flow.python import step_costs
from leakcheck.flow.python.assignment import assign_target
from leakcheck.flow.python.constants import get_truth_value
from leakcheck.flow.python.interpreter import ControlFlow, Interpreter, register_visitor
from leakcheck.flow.python.model_selection import mark_scores_as_repeated
from leakcheck.flow.python.taints import BranchCondition
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import AbstractValue, create_aggregate, create_unknown
from leakcheck.flow.taints import NO_TAINTS
lazy from leakcheck.flow.python.control_flow import build_condition, join_values
lazy from leakcheck.flow.python.patterns import match_pattern


@register_visitor(ast.If)
def _visit_if(interpreter: Interpreter, node: ast.If) -> ControlFlow:
    condition_value = interpreter.evaluate_expression(node.test)
    if (truth_value := get_truth_value(condition_value)) is not None:
        return interpreter.execute_block(node.body if truth_value else node.orelse)
    if interpreter.loops and _is_running_best_update(node):
        condition_value = create_aggregate(mark_scores_as_repeated(collect_taints(condition_value)))
    condition_depth = len(interpreter.conditions)
    control_flows = []
    scope = interpreter.scope
    entry_variables, branch_variables = scope.variables, []
    # Interpret the body last, so that its mutations take precedence on objects that both branches mutate.
    for block in (node.orelse, node.body):
        del interpreter.conditions[condition_depth:]
        interpreter.conditions.append(build_condition(interpreter, node.test, condition_value))
        scope.variables = _copy_variables(interpreter, entry_variables)
        control_flows.append(interpreter.execute_block(block))
        branch_variables.append(scope.variables)
    branches = zip(branch_variables, control_flows, strict=True)
    live_branches = [variables for variables, control_flow in branches if control_flow != "function-exit"]
    scope.variables = _join_variables(live_branches or branch_variables)
    if "loop-exit" not in control_flows or interpreter.conditions[-1].is_score_comparison:
        # Otherwise the rest of the loop body is control-dependent on this condition.
        del interpreter.conditions[condition_depth:]
    return _join_control_flows(control_flows)


def _join_control_flows(control_flows: Sequence[ControlFlow]) -> ControlFlow:
    return "next" if "next" in control_flows else "loop-exit" if "loop-exit" in control_flows else "function-exit"


def _copy_variables(interpreter: Interpreter, variables: dict[str, AbstractValue]) -> dict[str, AbstractValue]:
    interpreter.charge_steps(step_costs.compute_scope_copy_cost(variables))
    return dict(variables)


def _is_running_best_update(node: ast.If) -> bool:
    """Return whether the body assigns a name that the test reads, as in `if score > best: best = score`."""
    targets = [target for statement in node.body if isinstance(statement, ast.Assign) for target in statement.targets]
    elements = [element for target in targets for element in getattr(target, "elts", [target])]
    names = {element.id for element in elements if isinstance(element, ast.Name)}
    return bool(names) and any(isinstance(name, ast.Name) and name.id in names for name in ast.walk(node.test))


def _join_variables(branch_variables: Sequence[dict[str, AbstractValue]]) -> dict[str, AbstractValue]:
    variables = branch_variables[-1]
    for other_variables in branch_variables[:-1]:
        if other_variables == variables:  # Values compare by identity.
            continue
        for name, value in other_variables.items():
            if (existing_value := variables.setdefault(name, value)) is not value:
                variables[name] = join_values(existing_value, value)
    return variables


@register_visitor(ast.Match)
def _visit_match(interpreter: Interpreter, node: ast.Match) -> ControlFlow:
    subject = interpreter.evaluate_expression(node.subject)
    scope, entry_variables = interpreter.scope, interpreter.scope.variables
    possible_cases: list[tuple[list[ast.stmt], dict[str, AbstractValue]]] = []
    for case in node.cases:
        scope.variables, interpreter.node = _copy_variables(interpreter, entry_variables), node.subject
        is_match = match_pattern(interpreter, case.pattern, subject)
        if case.guard and is_match is not False:
            is_guard_true = get_truth_value(interpreter.evaluate_expression(case.guard))
            is_match = is_guard_true and is_match
        if is_match is not False:
            possible_cases.append((case.body, scope.variables))
        if is_match:
            break
    else:  # No case may match.
        possible_cases.append(([], entry_variables))
    control_flows, live_branches = [], []
    for body, scope.variables in reversed(possible_cases):  # As in `if`, the first branch takes precedence.
        control_flows.append(interpreter.execute_block(body))
        if control_flows[-1] != "function-exit":
            live_branches.append(scope.variables)
    scope.variables = _join_variables(live_branches or [entry_variables])
    return _join_control_flows(control_flows)


@register_visitor(ast.Try, ast.TryStar)
def _visit_try(interpreter: Interpreter, node: ast.Try | ast.TryStar) -> ControlFlow:
    """Interpret the handlers and then the body, whose mutations take precedence. It keeps its variables if it ends."""
    scope, entry_variables = interpreter.scope, interpreter.scope.variables
    control_flows, live_handlers = [], []
    for handler in node.handlers:
        scope.variables = _copy_variables(interpreter, entry_variables)
        control_flows.append(_interpret_handler(interpreter, handler))
        if control_flows[-1] == "next":
            live_handlers.append(scope.variables)
    scope.variables = entry_variables
    control_flows.append(interpreter.execute_block([*node.body, *node.orelse]))
    if control_flows[-1] == "function-exit" and live_handlers:
        scope.variables = scope.variables | _join_variables(live_handlers)
    interpreter.execute_block(node.finalbody)
    return _join_control_flows(control_flows)


def _interpret_handler(interpreter: Interpreter, handler: ast.ExceptHandler) -> ControlFlow:
    """Interpret the body of `handler` under a condition that may never hold."""
    if handler.name:
        interpreter.scope.bind_name(handler.name, create_unknown())
    location = interpreter.frames[-1].cell.locate_span(handler.lineno)
    with interpreter.restore_state_on_exit():
        interpreter.conditions.append(BranchCondition(NO_TAINTS, location, create_aggregate(), is_guard=True))
        return interpreter.execute_block(handler.body)


@register_visitor(ast.With, ast.AsyncWith)
def _visit_with(interpreter: Interpreter, node: ast.With | ast.AsyncWith) -> ControlFlow:
    for item in node.items:
        value = interpreter.evaluate_expression(item.context_expr)
        if item.optional_vars:
            assign_target(interpreter, item.optional_vars, value)
    control_flow = interpreter.execute_block(node.body)
    return "next" if control_flow != "next" and any(map(_is_suppress_call, node.items)) else control_flow


def _is_suppress_call(item: ast.withitem) -> bool:
    match item.context_expr:
        case ast.Call(func=ast.Name(id="suppress") | ast.Attribute(attr="suppress")):
            return True
    return False
