"""Splits the tokens of an SQL script into statements, and keeps those that may compute a column."""

import re
from collections.abc import Iterator
from itertools import pairwise

from sqlglot.tokenizer_core import Token, TokenType

from leakcheck.flow.sql.text import UNKNOWN_IDENTIFIER

# The first words of the statements that never define a feature. T-SQL needs no semicolon after the first group.
_UNTERMINATED_STATEMENTS = frozenset(["declare", "delete", "drop", "set"])
_IGNORED_STATEMENTS = _UNTERMINATED_STATEMENTS | {"alter", "describe", "explain", "grant", "revoke", "show"}
# The first words of the statements that define a feature only if they hold a query.
_OTHER_STATEMENTS = frozenset([
    *("analyze", "attach", "begin", "call", "checkpoint", "comment", "commit", "copy", "create", "detach", "do", "end"),
    *("exec", "execute", "export", "if", "import", "insert", "install", "load", "optimize", "pragma", "print"),
    *("refresh", "reset", "rollback", "start", "truncate", "unset", "update", "use", "vacuum"),
])  # fmt: skip
_QUERY_STARTS = (
    TokenType.SELECT,
    TokenType.WITH,
    TokenType.INSERT,
    TokenType.CREATE,
    TokenType.UPDATE,
    TokenType.MERGE,
)


def iter_query_tokens(tokens: list[Token]) -> Iterator[list[Token]]:
    """Yield the tokens of each statement in `tokens` that may hold a query. ALTER VIEW becomes CREATE VIEW."""
    ends = [index for index, token in enumerate(tokens) if token.token_type == TokenType.SEMICOLON]
    for start, end in pairwise([-1, *ends, len(tokens)]):
        statement = tokens[start + 1 : end]
        if statement and _get_first_word(statement) in _UNTERMINATED_STATEMENTS:
            statement = statement[_find_next_statement(statement) :]
        if [token.token_type for token in statement[:2]] == [TokenType.ALTER, TokenType.VIEW]:
            statement[0].token_type, statement[0].text = TokenType.CREATE, "create"
        if statement and _can_contain_query(statement):
            yield statement


def _get_first_word(tokens: list[Token]) -> str:
    return tokens[0].text.lower().partition(" ")[0]


def _find_next_statement(tokens: list[Token]) -> int:
    """Return the index of the first line outside parentheses that starts a query, or else the length of `tokens`."""
    depth = 0
    for index in range(1, len(tokens) - 1):
        previous, token, following = tokens[index - 1 : index + 2]
        depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
        is_table_hint = (token.token_type, following.token_type) == (TokenType.WITH, TokenType.L_PAREN)
        if not depth and token.line > previous.line and token.token_type in _QUERY_STARTS and not is_table_hint:
            return index
    return len(tokens)


def _can_contain_query(tokens: list[Token]) -> bool:
    """Return False for a statement that computes no column, such as a GRANT or an INSERT of values."""
    first_word = _get_first_word(tokens)
    if first_word in _IGNORED_STATEMENTS:
        return False
    if first_word not in _OTHER_STATEMENTS and not first_word.startswith(UNKNOWN_IDENTIFIER):
        return True
    # The body of a procedure is one string.
    return any(re.match(r"(?is)(?:select|from)$|(?>.*?\bselect\s).*?\sfrom\s", token.text) for token in tokens[1:])
