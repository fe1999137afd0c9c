"""Parses SQL of an unknown dialect into the statements that hold a query."""

import logging
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from msgspec import Struct, field
from sqlglot import Dialect, exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from leakcheck.findings import Location
from leakcheck.flow.point_in_time.sources import get_table_name
from leakcheck.flow.sql.dates import DATE_FUNCTION_NAMES, DATE_FUNCTION_PREFIX
from leakcheck.flow.sql.statement_splitting import iter_query_tokens
from leakcheck.flow.sql.text import UNKNOWN_IDENTIFIER, SqlError, SqlText
from leakcheck.flow.taints import get_next_id

# Ten times the longest feature queries. Parsing this much takes about a second per dialect.
MAX_SQL_CHARACTERS = 300_000
# Each query is compared with every other that writes the same table.
MAX_QUERY_COUNT = 1000
# The parser recurses about 25 frames per parenthesis, within Python's limit of 1,000.
MAX_NESTING_DEPTH = 32
# The parser tries a call such as `struct(...)` as a type first, so that each level doubles its time.
MAX_TYPE_DEPTH = 8
# A query has about one node per token. The parser's backtracking builds exponentially many for some input.
MAX_NODES_PER_TOKEN = 8
# The unknown fragments that may be removed from a query to make it parse.
MAX_REMOVED_FRAGMENTS = 32

# Tried in this order, after the dialects whose pattern is found.
_DIALECTS = (
    "duckdb",
    "snowflake",
    "postgres",
    "databricks",
    "bigquery",
    "tsql",
    "mysql",
    "redshift",
    "trino",
    "sqlite",
)
_DIALECTS_BY_PATTERN = {
    r"`": ("bigquery", "databricks", "mysql"),
    r"(?i)[\s.,(]\[[a-z_][\w ]{0,128}\]|\b(?:cross|outer) apply\b|\bselect top\b": ("tsql",),
    r"@\w": ("tsql", "bigquery"),
}
# The commands of psql and of the SQLite and DuckDB shells.
_SHELL_COMMAND = re.compile(r"(?m)^(?:\\[a-z]|\.[a-z]+ [^,\n]*$).*")
_BATCH_SEPARATOR = re.compile(r"(?im)^([ \t]*)go(?=[ \t]*$)")
# A colon stays, since every dialect reads `:name` as a parameter.
_PARAMETER = re.compile(r"%\((\w+)\)s|\$\{(\w+)\}|(?<![\w'%])%(s)\b")

# sqlglot logs each statement that it cannot parse, which is reported here as an error.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())


class Statement(Struct, frozen=True, eq=False, dict=True):
    """A query, and the table or file that it writes, if any."""

    query: exp.Expr
    sql: SqlText
    table: str | None = None
    column_names: tuple[str, ...] = ()
    # Whether unknown text was removed from it, which may have held any condition.
    is_incomplete: bool = False
    # Whether it adds rows to `table`, rather than replacing it.
    is_append: bool = False
    sequence_number: int = field(default_factory=get_next_id)

    @cached_property
    def renamed_columns(self) -> dict[str, set[str]]:
        """For each alias in the query, the columns that are given it unchanged. Names are lowercase."""
        names: dict[str, set[str]] = {}
        for alias in self.query.find_all(exp.Alias):
            if isinstance(alias.this, exp.Column):
                names.setdefault(alias.alias.lower(), set()).add(alias.this.name.lower())
        return names

    def locate_node(self, node: exp.Expr) -> Location:
        """Return the location of the first line of `node`."""
        spans = [(child.meta["start"], child.meta["end"]) for child in node.walk() if "start" in child.meta]
        start, end = min(spans, default=(0, 0))[0], max((end for _, end in spans), default=0) + 1
        unclosed_count = self.sql.text.count("(", start, end) - self.sql.text.count(")", start, end)
        closing = re.compile(rf"(?:[^()\n]*\)){{,{max(unclosed_count, 0)}}}").match(self.sql.text, end)
        return self.sql.locate_range(start, closing.end() if closing else end)


def check_size(text: str) -> None:
    """Raise `SqlError` if `text` is longer than MAX_SQL_CHARACTERS."""
    if len(text) > MAX_SQL_CHARACTERS:
        raise SqlError(f"the SQL has over {MAX_SQL_CHARACTERS:,} characters", "split it, or move its data to files")


def parse_statements(sql: SqlText) -> list[Statement]:
    """Return the queries of `sql`, in the first dialect that parses all of them. Raises `SqlError`."""
    check_size(sql.text)
    # These substitutions keep the offset of every character.
    text = _SHELL_COMMAND.sub(lambda match: " " * len(match[0]), _BATCH_SEPARATOR.sub(r"\1; ", sql.text))
    text = _PARAMETER.sub(lambda match: f":{match[match.lastindex or 0]}".ljust(len(match[0])), text)
    likely_dialects = [name for key, names in _DIALECTS_BY_PATTERN.items() if re.search(key, text) for name in names]
    errors = []
    # A long query is tried in fewer dialects, so that the time to refuse it stays bounded.
    for name in list(dict.fromkeys([*likely_dialects, *_DIALECTS]))[: MAX_SQL_CHARACTERS // (len(text) + 1) or 1]:
        try:
            return list(_parse_in_dialect(Dialect.get_or_raise(name), text, sql))
        except SqlglotError as error:
            errors.append(_get_error_position(error, text))
    offset, description = max(errors, key=lambda error: error[0])  # The dialect that parsed the most.
    location = sql.locate_range(offset, offset + 1) if offset >= 0 else None
    raise SqlError(f"the SQL does not parse in any dialect: {description}", "correct the syntax", location)


def _parse_in_dialect(dialect: Dialect, text: str, sql: SqlText) -> Iterator[Statement]:
    tokens = dialect.tokenize(text)
    # Dialects order the arguments of date functions differently. Renamed, they are parsed as they are written.
    for token, next_token in pairwise(tokens):
        is_call = next_token.token_type == TokenType.L_PAREN and token.token_type != TokenType.STRING
        if is_call and token.text.lower() in DATE_FUNCTION_NAMES:
            token.token_type, token.text = TokenType.VAR, DATE_FUNCTION_PREFIX + token.text.lower()
    _check_nesting(tokens, dialect)
    if len(queries := list(iter_query_tokens(tokens))) > MAX_QUERY_COUNT:
        raise SqlError(f"the SQL has over {MAX_QUERY_COUNT:,} queries", "list only those that build features")
    for query_tokens in queries:
        root, is_incomplete = _parse_without_unknown_fragments(dialect, query_tokens, text)
        if statement := _create_statement(root, sql, is_incomplete):
            yield statement


def _check_nesting(tokens: list[Token], dialect: Dialect) -> None:
    """Raise `SqlError` if the brackets in `tokens` are nested past a limit."""
    follows_type: list[bool] = []
    for previous, token in pairwise(tokens):
        if token.token_type in (TokenType.L_PAREN, TokenType.L_BRACKET):
            follows_type.append(previous.token_type in dialect.parser_class.TYPE_TOKENS)
            if len(follows_type) > MAX_NESTING_DEPTH or sum(follows_type) > MAX_TYPE_DEPTH:
                cause = f"the SQL nests over {MAX_NESTING_DEPTH} parentheses or {MAX_TYPE_DEPTH} type constructors"
                raise SqlError(cause, "move its inner expressions to CTEs")
        elif token.token_type in (TokenType.R_PAREN, TokenType.R_BRACKET):
            del follows_type[-1:]


def _parse_without_unknown_fragments(dialect: Dialect, tokens: list[Token], text: str) -> tuple[exp.Expr, bool]:
    """Parse one statement. At each error remove the nearest unknown identifier, and return whether any was."""
    first_error, is_incomplete = None, False
    for _ in range(min(MAX_REMOVED_FRAGMENTS, MAX_SQL_CHARACTERS // (8 * len(tokens))) + 1):
        try:
            root = dialect.parser(max_nodes=MAX_NODES_PER_TOKEN * (len(tokens) + 100)).parse(tokens, text)[0]
            if root is None or isinstance(root, exp.Command):
                raise ParseError.new("", "unsupported statement", tokens[0].line, tokens[0].col)
            # Unknown text after a table's name parses as its alias, but may be a WHERE clause.
            aliases = root.find_all(exp.TableAlias)
            return root, is_incomplete or any(alias.name.startswith(UNKNOWN_IDENTIFIER) for alias in aliases)
        except ParseError as error:
            first_error = first_error or error
            offset = _get_error_position(error, text)[0]
            unknown = [token for token in tokens if token.text.startswith(UNKNOWN_IDENTIFIER) and token.start <= offset]
            if not unknown:
                break
            # Unknown text before a statement, such as a macro that configures it, holds no condition.
            is_incomplete |= unknown[-1] is not tokens[0]
            tokens = [token for token in tokens if token is not unknown[-1]]
    assert first_error
    raise first_error


def _get_error_position(error: SqlglotError, text: str) -> tuple[int, str]:
    """Return the offset of the token at which parsing failed, or -1, and a description."""
    if not (isinstance(error, ParseError) and error.errors and error.errors[0]["line"]):
        return -1, "a quote or a comment is not closed"
    details = error.errors[0]
    line_start = sum(len(line) + 1 for line in text.split("\n")[: details["line"] - 1])
    token = (details["highlight"] or "").replace(UNKNOWN_IDENTIFIER, "")
    description = f"unexpected syntax at {token!r:.60}" if token else "the statement is not supported"
    return min(line_start + details["col"] - 1, len(text) - 1), description


def _create_statement(root: exp.Expr, sql: SqlText, is_incomplete: bool) -> Statement | None:
    query, table = root, None
    if isinstance(root, exp.Create | exp.Insert | exp.Cache):
        query, table = root.expression, root.this
    elif isinstance(root, exp.Copy):
        query, table = root.this, next(iter(root.args.get("files") or ()), None)
    elif into := root.args.get("into"):
        table = into.this
    elif isinstance(root, exp.Update | exp.Merge):
        statement = Statement(root, sql)
        fix = "compute the features in a SELECT, or leave the file out of `code`"
        raise SqlError("an UPDATE or a MERGE from another table is not analyzed", fix, statement.locate_node(root))
    if not isinstance(query, exp.Query):
        if isinstance(root, exp.Copy) or (
            isinstance(root, exp.Insert | exp.Create) and not root.find(exp.Select, exp.Heredoc)
        ):
            return None
        raise ParseError.new("", "unsupported statement", 1, 1)
    if query is not root and root.args.get("with_") and not query.args.get("with_"):
        query.set("with_", root.args["with_"])
    column_names = tuple(column.name.lower() for column in table.expressions) if isinstance(table, exp.Schema) else ()
    table = table.this if isinstance(table, exp.Schema) else table
    is_append = isinstance(root, exp.Insert) and not root.args.get("overwrite")
    return Statement(query, sql, table and get_table_name(table.name), column_names, is_incomplete, is_append)
