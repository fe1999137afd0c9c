"""Fuzz targets that mutate a valid example of a format: text notebooks, magics, SQL, templates and settings."""

import json
from pathlib import Path

from fuzz_inputs import (
    LEAK,
    SCORE,
    SETUP,
    YAML_TOKENS,
    build_notebook,
    mutate_document,
    mutate_source,
    remove_path_traversal,
    run_check,
    to_mutated_yaml,
    write_file,
)

NOTEBOOK_TOKENS = ["%", "%%", "!", "```", "~~~", "---\n", "# %%\n", "# MAGIC ", "{", "}", "(", "$a", "\\\n", "\n    "]
TEXT_NOTEBOOKS = [
    (
        "a.qmd",
        "---\njupyter: python3\n---\n```{python}\n#| echo: false\nimport b\n%time x = 1\n```\n{{< include a.qmd >}}\n"
        '~~~{python, eval=TRUE, active="ipynb"}\n%%time\nf(x)\n~~~\n',
    ),
    (
        "a.md",
        "---\njupytext: 1\n---\n```python\n!python b.py\n```\n```{code-cell} ipython3\n---\n:tags: a\n---\nx\n```\n",
    ),
    ("a.md", "---\nmarimo-version: 1\n---\n```python {.marimo}\nx = y\n```\n```python {.marimo}\ny = 1\n```\n"),
    (
        "a.py",
        "# Databricks notebook source\n# DBTITLE 1,a\n# MAGIC %run b\n# COMMAND ----------\n# MAGIC %sql\n"
        "# MAGIC select a from t\n# COMMAND ----------\nx = _sqldf\ndbutils.notebook.run('b', 1)\n",
    ),
    (
        "a.py",
        "# jupyter:\n# %% [markdown]\n# a\n# %%\n# %%time\nx = 1\n# + tags=[]\n# y = %time f(x)\n# -\n# !python b.py\n",
    ),
    ("a.py", "# Commented out IPython magic\n# %%writefile c.py\n# import b\nif x:\n#   %run c.py\n"),
    (
        "a.py",
        "import marimo\napp = marimo.App()\nwith app.setup:\n    import b\n@app.cell\ndef _(y):\n"
        "    x = [y for z in y]\n    return (x,)\n@app.function\ndef y(): pass\napp._unparsable_cell(r'a b')\n",
    ),
    (
        "a.py",
        "get_ipython().run_cell_magic('time', '', 'x = 1\\nf(x)')\n"
        "y = get_ipython().run_line_magic('timeit', '-n 1 f()')\n"
        "get_ipython().system('python b.py')\nget_ipython().magic('run -i b')\n",
    ),
]
MAGIC_CELLS = [
    "%%writefile -a c.py\nimport b\nx = 1",
    "%%writefile c.py\n%run c.py\ndef f(): pass",
    "%%bash\ncd . && PYTHONPATH=a python -m b --x 'y' > log\nbash -c \"python b.py $name\"",
    "name = 'b'\n%run -i -N 1 {name}.py \"a b\"\n%run -m b\n!python $name.py",
    "%%capture out\n%%timeit -n 1 x = 1\nfor i in x:\n    %time y = f(\n  i)",
    "%%sql result << --save v\nselect a from t where b = {{c}}",
    "rows = %sql select a from t\nrows?\nprint 'a'\npip install a",
    ">>> x = t'{a!r:>{b}}'\n... match x:\n...   case [a, *b] | {'c': a, **b}: y = [*c for c in b]",
]

SQL_SPEC = """
target: y
time: day
horizon: P7D
group: id
sources: {orders: {key: id, time: at, available_at: loaded_at}}
code: [a.sql, b.sql, a.py]
"""
SQL_TOKENS = [
    *"(),;*'\"`[]",
    " null ",
    " not ",
    " or ",
    " -1 ",
    " 1e999 ",
    " 0 ",
    " '' ",
    " select ",
    " as ",
    " over () ",
]
SQL_TOKENS += [
    " interval ",
    " union ",
    " lateral ",
    " distinct ",
    " unnest(a) ",
    " values (1) ",
    " $$ ",
    " ? ",
    " a.b.c ",
]
QUERIES = [
    "with recursive c (id, n) as (select id, count(*) from orders group by 1 union all select * from c)\n"
    "select l.* except (x), c.n as m from labels l left join c using (id) order by 1 limit 3;\n",
    "create table f as select l.id, l.day, l.y, sum(o.x) filter (where o.at < l.day) s from labels l\n"
    "join orders o on o.id = l.id and o.at between l.day - interval '30 days' and dateadd(day, 1, l.day)\n"
    "group by all;\ninsert into f (id, day) select id, day from b;\ncopy (select * from f) to 'f.csv';\n",
    "select id, day, y, lag(y, 2, 0) over w, avg(y) over (partition by id order by day desc\n"
    "rows between 3 preceding and 1 following exclude current row),\n"
    "max(x) over (order by day range interval 1 day preceding) from labels\n"
    "window w as (order by day) qualify row_number() over (order by day) = 1\n",
    "select day, (select max(case when o.at <= l.day + 2 * 3 then x end) from orders o where o.id = l.id) m, y\n"
    "from labels l asof join orders p on l.day >= date_trunc('month', p.at)\n"
    "cross join lateral (select top 1 * from b) q\n"
    "where exists (select 1 from orders where datediff(hour, at, cast(day as date)) in (1, 2))\n"
    "and day > '2020-01-01'\n",
]
TEMPLATE_TOKENS = [
    "{{",
    "}}",
    "{%",
    "%}",
    "{#",
    " ~ ",
    " * ",
    " ** ",
    " | join ",
    " | int ",
    " | map('x') ",
    " is odd ",
]
TEMPLATE_TOKENS += [
    " none ",
    " [] ",
    " {} ",
    " 9999999 ",
    " 1e999 ",
    " self ",
    " loop ",
    ".pop()",
    "[::0]",
    "()",
    " this ",
]
TEMPLATE = """{{ config(materialized='table') }}{% set names = ['a', 'b'] + var('more', []) %}
{% set n = namespace(i=1) %}
{% macro total(name, days=7) -%} sum({{ name | upper }}) {{ caller() if caller }} {%- endmacro %}
{% set body %}id{% endset %}{% snapshot s %}{% do names.append('c' * 2) %}{% filter lower %}SELECT{% endfilter %}
{% for name in names | select('ne', 'c') | sort if name recursive %}{{ total(name) }} as {{ name ~ loop.index }},
{% set n.i = n.i * 2 %}{% if loop.last %}{% break %}{% endif %}{% else %}1,{% endfor %}
{% call total('x') %},{% endcall %}
{{ dbt_utils.star(ref('b'), except=['y']) }}, {{ dbt.dateadd('day', range(3)[-1], 'day') }}, {{ names[1:] | join(',') }}
from {{ source('shop', 'orders') }} {% if is_incremental() %}where at > {{ this }}{% endif %}{% endsnapshot %}
{% raw %} -- {{ {% endraw %}{% block c %}{% with d = {'a': 1} %}{{ '' % d.a if d.b }}{% endwith %}{% endblock %}
"""

DVC = {
    "vars": ["params.json:a,b", "params.toml", {"c": {"<<": {"d": "model"}, "e": [1, True]}}],
    "stages": {
        "each": {"foreach": "${a}", "do": {"cmd": "python ${c.d}.py ${item} ${key} ${c}", "outs": ["${b[0]}"]}},
        "grid": {
            "matrix": {"x": "${b}", "y": [{"z": 1}]},
            "wdir": "${a.directory}",
            "vars": ["params.yaml"],
            "cmd": ["cd ${item.x} && python -m model \\${a}"],
            "deps": ["${b[0]}"],
            "metrics": [{"${key}": {"cache": False}}],
        },
    },
}
SETTINGS = {
    "defaults": [{"a": "b"}, "params", "_self_"],
    "a": {"directory": ".", "<<": {"size": 0.2}, "path": "${b.0}.csv", "seed": "${oc.env:SEED,1}", "y": "${a}"},
    "b": ["data", "y"],
    "model": {"_target_": "sklearn.linear_model.Ridge", "alpha": 1},
}
SETTINGS_LOADERS = [
    "import yaml\nrun(yaml.safe_load(open('params.yaml')))",
    "import json\nrun(json.load(open('params.json')))",
    "import tomllib\nrun(tomllib.load(open('params.toml', 'rb')))",
    "import dvc.api\nrun(dvc.api.params_show())",
    "from omegaconf import OmegaConf as O\nrun(O.merge(O.load('params.yaml'), O.load('params.json')))",
    "import hydra\nhydra.main(config_path='.', config_name='params')(run)()",
]
SETTINGS_USE = """
def run(c):
    import hydra
    table = pd.read_csv(c['a']['path']).drop(columns=c['b'][1:]).shift(c['model']['alpha'])
    for key, value in c['a'].items():
        table[key] = table[f'{value}'].rolling(value).mean()[: value * 2]
    p, q = train_test_split(table - table.mean(), test_size=c['a']['size'], random_state=c['a']['seed'])
    hydra.utils.instantiate(c['model']).fit(p, p[c['b'][1]]).score(q, q.y)
"""


def verify_text_notebooks(rng):
    """A malformed notebook in a text format does not hide another file's leak."""
    name, text = rng.choice(TEXT_NOTEBOOKS)
    write_file(name, remove_path_traversal(mutate_source(rng, text, NOTEBOOK_TOKENS)))
    write_file("b.py", SETUP + LEAK + SCORE)
    assert run_check(rng)[0] == 1


def verify_cell_magics(rng):
    """Magics that write and run files do not hide another file's leak."""
    cells = [remove_path_traversal(mutate_source(rng, rng.choice(MAGIC_CELLS), NOTEBOOK_TOKENS)) for _ in range(2)]
    write_file("a.ipynb", json.dumps(build_notebook(*cells)))
    write_file("b.py", SETUP + LEAK + SCORE)
    assert run_check(rng)[0] == 1


def verify_sql(rng):
    """A malformed query, in a file or in a script, is analyzed or reported."""
    _check_query(rng, mutate_source(rng, rng.choice(QUERIES), SQL_TOKENS))


def verify_dbt(rng):
    """A malformed template is rendered or reported."""
    _check_query(rng, mutate_source(rng, TEMPLATE, TEMPLATE_TOKENS))


def _check_query(rng, query):
    is_in_script = rng.randrange(3) == 0
    write_file("leakcheck.yaml", SQL_SPEC)
    write_file("a.sql", "" if is_in_script else query)
    write_file("b.sql", "select id, at as day, x from orders")
    write_file("a.py", f"{SETUP}X = pd.read_sql({query!a}, db)\n{SCORE}" if is_in_script else "")
    assert run_check(rng)[0] < 2


def verify_dvc_templates(rng):
    """Malformed templates and variables do not hide a leak."""
    write_file("model.py", SETUP + LEAK + SCORE)
    _write_settings(rng)
    write_file("dvc.yaml", to_mutated_yaml(rng, DVC))
    assert run_check(rng)[0] == 1


def verify_settings(rng):
    """A script may read any settings file."""
    _write_settings(rng)
    Path("model.py").write_text(SETUP + SETTINGS_USE + rng.choice(SETTINGS_LOADERS))
    assert run_check(rng)[0] < 2


def _write_settings(rng):
    toml = "b = ['data', 'y']\nmodel.alpha = 1\n[a]\ndirectory = '.'\npath = 'a.csv'\nsize = 0.2\nseed = 2020-01-01\n"
    write_file("params.toml", remove_path_traversal(mutate_source(rng, toml, [*YAML_TOKENS, "inf", "0xff"])))
    write_file("params.json", remove_path_traversal(json.dumps(mutate_document(rng, SETTINGS))))
    write_file("params.yaml", to_mutated_yaml(rng, SETTINGS))


FORMAT_TARGETS = (
    verify_text_notebooks,
    verify_cell_magics,
    verify_sql,
    verify_dbt,
    verify_dvc_templates,
    verify_settings,
)
