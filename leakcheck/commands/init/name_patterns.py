"""Words in a column name that suggest its role."""

from leakcheck.commands.init.spec_template import tokenize_name


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


TARGET_WORDS = _split_words("target label labels y class outcome response truth")
TARGET_TOPIC_WORDS = _split_words(
    "survive survived survival churn churned fraud fraudulent default defaulted readmitted readmission "
    "died death dead mortality diagnosis relapse attrition exited converted conversion clicked purchased "
    "approved cancelled canceled spam sentiment status event result success failure price sales revenue "
    "demand"
)
PREDICTION_WORDS = _split_words("pred preds predicted prediction predictions proba yhat forecast")
FOLD_WORDS = _split_words("fold kfold")

ID_WORDS = _split_words("id uuid guid key no nr nbr num number code #")
# These suggest a `group` column, since a model usually predicts for unseen people.
PERSON_WORDS = _split_words(
    "patient subject participant person individual user customer client member account household family "
    "student employee driver donor speaker author player animal session group cluster mrn child pupil "
    "respondent worker borrower"
)
# As a whole name, these are as often a count or a category.
AMBIGUOUS_GROUP_WORDS = _split_words("family household group cluster session account member child pupil worker")
# Weaker evidence of a `group`: with a time column, a model usually predicts later rows of the same sites and items.
SITE_OR_ITEM_WORDS = _split_words(
    "site hospital clinic centre center school store shop branch station device machine sensor firm company "
    "product item sku series"
)
REGION_WORDS = _split_words("country state region county city province district nation iso")

PERIOD_WORDS = _split_words(
    "time year yr quarter month week day days weeks months hour period wave round visit occasion trial season age date"
)
TIMESTAMP_WORDS = _split_words("at on date time datetime timestamp ts dt")
BIRTH_WORDS = _split_words("birth birthday birthdate dob born")
PREDICTION_TIME_WORDS = _split_words("prediction predicted scored asof snapshot cutoff index")
OUTCOME_TIME_WORDS = TARGET_WORDS | TARGET_TOPIC_WORDS | _split_words("known resolved closed ended end")
LOAD_TIME_WORDS = _split_words(
    "available loaded load ingested ingestion ingest inserted imported synced received recorded posted reported "
    "entered created processed etl"
)

# In a file's name.
LABELLED_TABLE_WORDS = _split_words("features dataset labelled labeled")


def is_group_name(name: str) -> bool:
    """Return True for names like 'patient', 'store_nbr' and 'userid', but not 'patient_age' or 'age_group'."""
    tokens = tokenize_name(name)
    nouns = PERSON_WORDS | SITE_OR_ITEM_WORDS
    if len(tokens) == 1:
        return tokens[0].removesuffix("id") in nouns and tokens[0] not in AMBIGUOUS_GROUP_WORDS
    return len(tokens) > 1 and tokens[-2] in nouns and tokens[-1] in ID_WORDS


def has_target_word(tokens: list[str]) -> bool:
    """Return whether the `tokens` of a name include a word for an outcome."""
    target_words = (TARGET_TOPIC_WORDS | TARGET_WORDS) - {"y", "class", "status"}
    return tokens == ["status"] or not target_words.isdisjoint(tokens)
