"""Which SQL is analyzed, where its findings point, and how input past each limit is refused."""

import subprocess
import sys
from pathlib import Path

import pytest
from code_samples import CLEAN, build_notebook, list_findings, write_files

import leakcheck
from leakcheck.flow.sql import scopes, templates

SPEC = "target: churned\ntime: cutoff\nsources: {orders: {key: customer_id, time: ordered_at}}\n"
LISTED_SPEC = SPEC + "code: [features.sql]\n"
LEAKY_QUERY = """\
select l.customer_id, l.cutoff, l.churned, sum(o.amount) as spend
from labels l
left join orders o on o.customer_id = l.customer_id
group by 1, 2, 3
"""
CLEAN_QUERY = LEAKY_QUERY.replace("group by", "where o.ordered_at < l.cutoff group by")
SCORING = """\
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
cross_val_score(Ridge(), table[["spend"]], table["churned"], cv=TimeSeriesSplit())
"""


def test_finding_names_feature_amount_and_bound():
    query = CLEAN_QUERY.replace("< l.cutoff", "< dateadd(day, 7, l.cutoff)")
    write_files({"leakcheck.yaml": LISTED_SPEC, "features.sql": query})
    (finding,) = leakcheck.check("features.sql").findings
    location = finding.location
    assert finding.message == "'spend' reads rows of orders from up to 7 days after cutoff"
    assert location.source[location.column - 1 : location.end_column - 1] == "o.ordered_at < dateadd(day, 7, l.cutoff)"
    assert finding.columns == ("spend",)


@pytest.mark.parametrize("command", ["check", "audit"])
def test_clean_query_passes_both_rules(cli, command):
    write_files({"leakcheck.yaml": LISTED_SPEC, "features.sql": CLEAN_QUERY})
    run = cli(command, "leakcheck.yaml", "--select", "look-ahead,target-in-features")
    assert run.status == 0
    assert "2 rules passed" in run.out


@pytest.mark.parametrize("query", [LEAKY_QUERY, "select from from ((("])
@pytest.mark.parametrize("spec", [SPEC, LISTED_SPEC])
def test_unlisted_sql_is_silent(cli, spec, query):
    write_files({"leakcheck.yaml": spec, "features.sql": CLEAN_QUERY, "report.sql": query})
    for path in ("report.sql", "."):
        run = cli("check", path, "--format", "json")
        assert (run.status, run.json["findings"]) == (0, [])


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("features.sql", {"features.sql": "select * from {{ ref('spend') }}"}),
        ("spend.sql", {}),
        ("train.py", {"train.py": "import duckdb\ntable = duckdb.sql(open('spend.sql').read()).df()\n" + SCORING}),
    ],
)
def test_one_sql_file_is_checked_with_the_code_that_reads_it(cli, code, files):
    write_files({"leakcheck.yaml": f"{SPEC}code: [{code}]", "spend.sql": LEAKY_QUERY} | files)
    assert list_findings(cli("check", "spend.sql", "--format", "json")) == [("spend.sql", 3, "look-ahead")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encoding_and_line_endings_do_not_change_findings(cli, encoding):
    write_files({"leakcheck.yaml": LISTED_SPEC})
    Path("features.sql").write_text(f"-- café\n{LEAKY_QUERY}", encoding=encoding, newline="\r\n")
    assert list_findings(cli("check", "--format", "json")) == [("features.sql", 4, "look-ahead")]


@pytest.mark.parametrize(
    ("magic", "conversion"),
    [("%%sql result <<", "result.DataFrame()"), ("%%bigquery result", "result"), ("%sql", "_sqldf.toPandas()")],
)
def test_sql_cell_feeds_model(magic, conversion):
    notebook = build_notebook(f"{magic}\n{LEAKY_QUERY}", f"table = {conversion}\n{SCORING}")
    write_files({"leakcheck.yaml": SPEC, "model.ipynb": notebook})
    (finding,) = leakcheck.check("model.ipynb").findings
    assert (finding.rule, finding.location.cell, finding.location.line) == ("look-ahead", 2, 4)


def test_unparsed_query_that_feeds_no_model_is_silent():
    write_files({"leakcheck.yaml": SPEC, "model.ipynb": build_notebook("%%sql\nselect a from b where (", CLEAN)})
    assert [finding.rule for finding in leakcheck.check("model.ipynb", select=["unparsed-code"]).findings] == []


def test_script_without_sql_does_not_import_parser():
    write_files({"leakcheck.yaml": SPEC, "model.py": CLEAN})
    code = "import leakcheck, sys; leakcheck.check('model.py'); print({'sqlglot', 'jinja2'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


TEMPLATE_MESSAGE = "template exceeds the limit"
DOUBLING = "{% set n = namespace(a='x') %}{% for i in range(99) %}{% set n.a = VALUE %}{% endfor %}{{ n.a }}"
REFUSED_QUERIES = {
    "size": ("select 1 " + "+ 1" * 200_000, "has over 300,000 characters"),
    "queries": ("select 1;" * 1001, "has over 1,000 queries"),
    "parentheses": ("select " + "(" * 5000, "nests over 32 parentheses"),
    "types": ("select " + "struct(" * 30 + "1" + ")" * 30, "8 type constructors"),
    "backtracking": ("select 1 from a " + "join b " * 40 + "where (", "does not parse"),
    "tags": ("{{ a }}" * 4000, "over 3,000 tags"),
    "CASE": ("select " + "case when a then " * 500 + "1" + " end" * 500, "does not parse"),
    "operators": ("select " + "a + " * 2000 + "1 from labels", "nested too deeply"),
    "CTE references": (
        "with t0 as (select * from labels)"
        + "".join(f", t{index + 1} as (select a.* from t{index} a, t{index} b)" for index in range(40))
        + " select * from t40",
        "stopped at its limit",
    ),
    "UPDATE": ("update features set n = (select count(*) from orders)", "is not analyzed"),
    "procedure": ("do $$ begin create table f as select * from orders; end $$", "does not parse"),
    "prose": ("This is not SQL.", "does not parse"),
    "binary": ("select \0", "is not SQL text"),
    "loops": ("{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", TEMPLATE_MESSAGE),
    "recursion": ("{% macro f(n) %}{{ f(n) }}{% endmacro %}{{ f(1) }}", "nested too deeply"),
    "concatenation": (DOUBLING.replace("VALUE", "n.a ~ n.a"), TEMPLATE_MESSAGE),
    "lists": (DOUBLING.replace("VALUE", "[n.a, n.a]"), TEMPLATE_MESSAGE),
    "replace": (DOUBLING.replace("VALUE", "(n.a ~ 'x') | replace('x', n.a)"), TEMPLATE_MESSAGE),
    "include": ("{% include 'leakcheck.yaml' %}", "cannot be rendered"),
}


@pytest.mark.parametrize("name", REFUSED_QUERIES)
def test_listed_sql_that_cannot_be_analyzed_is_an_error(monkeypatch, name):
    monkeypatch.setattr(scopes, "MAX_EVALUATION_STEPS", 5000)
    monkeypatch.setattr(templates, "MAX_TEMPLATE_COST", 100_000)
    query, message = REFUSED_QUERIES[name]
    write_files({"leakcheck.yaml": LISTED_SPEC, "features.sql": query})
    (finding,) = leakcheck.check("features.sql").findings
    assert (finding.rule, finding.severity) == ("unparsed-code", "error")
    assert message in finding.message


@pytest.mark.parametrize(
    "expression", ["ref.__globals__", "'a' * 10**10", "9**9**9", "'a'.ljust(10**10)", "'a' | center(10**10)"]
)
def test_unsafe_template_expression_is_unknown(expression):
    assert templates.render_template(f"{{{{ {expression} }}}}", None).text.startswith("__unknown__")
