"""Turn texts into vectors: row i of the output is text i."""

from collections.abc import Sequence

from hf_pairs.commands.parsing import Parser


def run(parser: Parser, argv: Sequence[str]) -> None:
    parser.add_model()
    parser.add_table("--input", "the texts")
    parser.add_argument("--output", required=True, help="a .npy file")
    parser.add_argument("--normalize", action="store_true", help="scale each vector to unit length")
    parser.set_defaults(output_suffix=".npy")
    flags = parser.parse(argv)

    from hf_pairs.commands.inputs import model_options, open_table
    from hf_pairs.data.texts import Texts

    texts = Texts.read(open_table(flags), flags.text_columns).texts

    from hf_pairs import Encoder

    Encoder(flags.model, **model_options(flags)).save(texts, flags.output, flags.normalize)
