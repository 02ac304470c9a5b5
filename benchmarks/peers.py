"""One peer's whole job on a file of texts, in a process of its own: `python -m benchmarks.peers JOB MODEL FILE ...`."""

import sys
from pathlib import Path

_TABLE_DIM = 256


def semhash(model: str, file: str) -> None:
    """SemHash with its defaults, and the static model in the folder `model`."""
    from model2vec import StaticModel
    from semhash import SemHash

    SemHash.from_records(_lines(file), model=StaticModel.from_pretrained(model)).self_deduplicate()


def mining(model: str, file: str, batch: str) -> None:
    """`paraphrase_mining` at its best: with 10 neighbours in place of its 100."""
    from sentence_transformers import SentenceTransformer, util

    util.paraphrase_mining(SentenceTransformer(model), _lines(file), batch_size=int(batch), top_k=10)


def semantic_search(model: str, file: str, batch: str, queries: str) -> None:
    """sentence-transformers' `semantic_search`."""
    from sentence_transformers import SentenceTransformer, util

    encoder = SentenceTransformer(model)
    vectors = [encoder.encode(_lines(name), batch_size=int(batch), convert_to_tensor=True) for name in (queries, file)]
    util.semantic_search(*vectors)


def save_static_model(model: str, folder: str) -> None:
    """A table of the shape of SemHash's own model, 30,000 by 256: the main components of an encoder's embeddings."""
    import numpy as np
    from model2vec import StaticModel
    from transformers import AutoModel, AutoTokenizer

    table = AutoModel.from_pretrained(model).get_input_embeddings().weight.detach().numpy()
    table = table - table.mean(axis=0)
    components = np.linalg.svd(table, full_matrices=False).Vh[:_TABLE_DIM]
    tokenizer = AutoTokenizer.from_pretrained(model).backend_tokenizer
    tokenizer.no_padding()
    StaticModel(table @ components.T, tokenizer, normalize=True).save_pretrained(folder)


def _lines(file: str) -> list[str]:
    return Path(file).read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (semhash, mining, semantic_search, save_static_model)}
    jobs[sys.argv[1]](*sys.argv[2:])
