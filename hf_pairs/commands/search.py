"""Find the texts of a corpus that are nearest to each query."""

from argparse import Namespace
from collections.abc import Sequence

from hf_pairs import Classifier, Encoder, search
from hf_pairs.commands.inputs import model_options, open_table
from hf_pairs.data.texts import Texts
from hf_pairs.data.writing import write_rows
from hf_pairs.errors import ColumnError


def run(flags: Namespace) -> None:

    corpus = Texts.read(open_table(flags), flags.text_columns, flags.id_column)
    queries = flags.query or _queries_in(flags.query_file, flags.query_columns)

    options = model_options(flags)
    classifier = Classifier(flags.classifier, **options) if flags.classifier else None
    hits = search(Encoder(flags.model, **options), corpus, queries, flags.top_k, classifier)
    write_rows(hits, flags.output, ["query", "rank", "id", "text", "score", *["cosine"] * bool(classifier)])


def _queries_in(file: str, columns: Sequence[str] | None) -> list[str]:

    try:
        return Texts.read(file, columns).texts
    except ColumnError as error:
        raise ColumnError(error.problem, "Name those of the queries with --query_columns.") from error
