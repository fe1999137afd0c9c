"""Random programs for the fuzzer: generated from the call catalog, or mutated from the idiom cases."""

import ast
import re
from pathlib import Path

import msgspec

from leakcheck.flow import calls
from leakcheck.flow.python.estimators import ESTIMATOR_METHODS
from leakcheck.spec import catalog
from leakcheck.spec.calls import CallDescription

IDIOMS_DIRECTORY = Path(__file__).parent.parent / "tests/flow/idioms"
PRELUDE = (IDIOMS_DIRECTORY / "prelude.txt").read_text()
CASE_FILES = [re.split(r"(?m)^## .*\n", path.read_text()) for path in sorted(IDIOMS_DIRECTORY.glob("*.cases"))]
CASES = [shared_setup + code for shared_setup, *cases in CASE_FILES for code in cases]

CALL_DESCRIPTIONS = {
    path.stem: msgspec.convert(catalog.read_yaml(path), list[CallDescription])
    for path in sorted(calls.CALLS_DIRECTORY.glob("*.yaml"))
}
LIBRARIES = {"boosting": "xgboost", "python": "builtins", "tuning": "optuna", "display": "seaborn"}
DESCRIBED_NAMES = [
    (name if "." in name else f"{LIBRARIES.get(file, file)}.{name}").replace("*", "Any")
    for file, descriptions in CALL_DESCRIPTIONS.items()
    for description in descriptions
    for name in description.names
]
BUILT_IN = """range list tuple set reversed zip map dict enumerate next max min sum getattr str
    isinstance input super functools.partial itertools.product collections.namedtuple
    types.SimpleNamespace f C model"""
FUNCTIONS = [name for name in DESCRIBED_NAMES if name[0] != "."] + BUILT_IN.split()
OTHER_METHODS = """split format remove update optimize add load_weights best_estimator_ labels_ best_score_
    cv_results_ named_steps staged_predict set_params get_support setdefault discard
    load_state_dict eval forward"""
METHODS = [name[1:] for name in DESCRIBED_NAMES if name[0] == "."] + [*ESTIMATOR_METHODS, *OTHER_METHODS.split()]
PARAMETERS = """axis columns cv key eval_set groups inplace value by func args bins periods how index
    labels name path prefit frac stratify parse_dates usecols validation_split callbacks
    early_stopping_rounds closed"""
KEYWORDS = sorted(
    {
        name
        for descriptions in CALL_DESCRIPTIONS.values()
        for description in descriptions
        for name in (*description.takes, *description.when)
    }
    | set(PARAMETERS.split())
)

MODULES = sorted({name.partition(".")[0] for name in FUNCTIONS if "." in name})
PROGRAM_HEADER = f"""{PRELUDE}import {", ".join(MODULES)}
a, b, ya, yb = train_test_split(X, y)
model = Ridge().fit(a, ya)
def f(a=1, *b): return a
class C:
    def fit(self, a): self.b = a
"""
NAMES = ["X", "y", "df", "a", "b", "yb", "model", "f", "C", "lost"]
HUGE_INTEGER = "0x" + "f" * 4000
# One value of every type that the interpreter models, and the boundary constants of each type.
ATOMS = [
    *NAMES,
    *["0", "1", "-1", "2.5", "1e999", "2j", HUGE_INTEGER, "None", "True", "...", "b'y'"],
    *["'y'", "''", "'mean'", "'y ~ a'", "'{}'", "'../a.csv'", r"'\0'", r"'\1'", r"'\ud800'", "f'a{lost}'"],
    *["[]", "{}", "()", "['y']", "[X, X]", "(b, yb)", "[(b, yb)]", "{'y': y}", "{1: 2}", "[[]]", "range(9)"],
    *["X.loc", "X.columns", "X.index", "y > 0", "X.groupby('k')", "y.rolling(3)", "X.mean()", "len(X)"],
    *["y.unique()", "np.zeros(3)", "X.iloc[0]", "model.predict(b)", "model.score(b, yb)", "model.fit", "C()"],
    *["KFold()", "StandardScaler()", "make_pipeline()", "GridSearchCV(model)", "np", "lambda: 0"],
    *[
        "torch.nn.Linear()",
        "torch.nn.Linear()(a)",
        "torch.nn.Module",
        "polars.col('y')",
        "[polars.col(a).mean()]",
        "torch.TensorDataset(X, y)",
    ],
]
EXPRESSION_TEMPLATES = [
    *["{}[{}]", "{}[{}:]", "{}[::{}]", "{}.loc[{}, 'y']", "{}[:, {}]", "{}({})", "'%s' % {} + {}"],
    *[f"{{}} {operator} {{}}" for operator in ("+", "-", "*", "/", "//", "**", "|", ">", "==", "in", "is", "and")],
    *["~{} & {}", "-{} or not {}", "{} if lost else {}", "[{}, *{}]", "{{'y': {}, **{}}}", "{{{}: {}}}"],
    *["[{} for a in {}]", "[a for a in {} if a != {}]", "{{a: {} for a in {}}}", "lambda a: {} or {}"],
]
STATEMENT_TEMPLATES = [
    *[
        "{name} = {left}",
        "{name} = {left}",
        "{left}",
        "{name}, *b = {left}",
        "a, b = {left}",
        "{name}[{right}] = {left}",
        "{name}.y = {left}",
    ],
    *[
        "{name} += {left}",
        "X = X.with_columns({name}, {left})",
        "del {name}[{left}]",
        "{name}.loc[{left}, {right}] = {left}",
        "with {left} as {name}: {right}",
        "while {left}: {name} = {right}",
    ],
    "for {name} in {left}:\n  b = {right}",
    "for a, b in {left}:\n  if {right} > {name}:\n    {name} = {right}\n    break",
    "if {left}:\n  {name} = {right}",
    "match {left}:\n  case [a]: {name} = {right}",
    "def f(a={right}, *b, **c):\n  global {name}\n  {name} = {left}\n  return {right}",
    "def f(a):\n  yield {left}\n  yield from {right}",
    "class C({name}):\n  y: int\n  def fit(self, a):\n    self.b = {left}\n  def predict(self, a):\n    return {right}",
    "class C({left}):\n  def __getitem__(self, a):\n    return {right}\n  def forward(self, a):\n    return {left}",
]


def generate_expression(rng, depth=2):
    """Return the source of a random expression, nested to at most `depth`."""

    def generate_operand():
        return f"({generate_expression(rng, depth - 1)})"

    def generate_arguments():
        keywords = dict.fromkeys(rng.choice(KEYWORDS) for _ in range(rng.randrange(3)))
        return ", ".join(
            [
                *(generate_operand() for _ in range(rng.randrange(4))),
                *(f"{keyword}={generate_operand()}" for keyword in keywords),
            ]
        )

    match rng.randrange(6) if depth else 0:
        case 1:
            return f"{rng.choice(FUNCTIONS)}({generate_arguments()})"
        case 2:
            return f"{generate_operand()}.{rng.choice(METHODS)}({generate_arguments()})"
        case 3:
            return f"{generate_operand()}.{rng.choice(METHODS)}"
        case 4:
            return rng.choice(EXPRESSION_TEMPLATES).format(generate_operand(), generate_operand())
    return rng.choice(ATOMS)


def generate_statement(rng):
    """Return the source of a random statement."""
    left, right = (f"({generate_expression(rng)})" for _ in range(2))
    return rng.choice(STATEMENT_TEMPLATES).format(name=rng.choice(NAMES), left=left, right=right)


def generate_program(rng):
    """Return a program of cataloged calls with unusual arguments, whose results reach a model and a score."""
    statements = [generate_statement(rng) for _ in range(rng.randint(1, 20))]
    return PROGRAM_HEADER + "\n".join(statements) + "\nholdout(X, y), r2_score(yb, model.fit(a, ya).predict(b))\n"


def mutate_idioms(rng):
    """Return two concatenated idiom cases, with some expressions and statements copied or replaced."""
    tree = ast.parse(rng.choice(CASES) + rng.choice(CASES))
    for _ in range(rng.randint(1, 5)):
        node_type = rng.choice([ast.expr, ast.expr, ast.stmt])
        slots = list(_iter_slots(tree, node_type))
        node, field, index = rng.choice(slots)
        if rng.randrange(3):
            replacement = ast.unparse(_get_child(*rng.choice(slots)))
        else:
            replacement = generate_expression(rng, 1) if node_type is ast.expr else generate_statement(rng)
            replacement = replacement.replace(HUGE_INTEGER, "9")  # It exceeds the digit limit of `ast.unparse`.
        try:
            new_node = (
                ast.parse(replacement, mode="eval").body if node_type is ast.expr else ast.parse(replacement).body[0]
            )
        except SyntaxError:  # Some nodes, such as a slice, are not valid on their own.
            continue
        if index is None:
            setattr(node, field, new_node)
        else:
            getattr(node, field)[index : index + (node_type is ast.expr)] = [new_node]
    return f"{PROGRAM_HEADER}{ast.unparse(tree)}\n"


def _iter_slots(tree, node_type):
    """Yield (parent, field, index) for each `node_type` node, except assignment targets and the parts of f-strings."""
    for field, value in ast.iter_fields(tree):
        for index, child in enumerate(value) if isinstance(value, list) else [(None, value)]:
            if isinstance(child, node_type) and isinstance(getattr(child, "ctx", ast.Load()), ast.Load):
                yield tree, field, index
            if isinstance(child, ast.AST) and not isinstance(child, ast.JoinedStr):
                yield from _iter_slots(child, node_type)


def _get_child(node, field, index):
    return getattr(node, field) if index is None else getattr(node, field)[index]
