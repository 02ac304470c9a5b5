import pytest
import torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import DenoisingAutoEncoderLoss
from tiny import TEXTS, assert_same, gradients, save_tiny, tiny_config, tiny_tokenizer
from torch.nn import functional
from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer, Trainer, TrainingArguments

from hf_pairs import DataCollatorForDenoising, InputError, TsdaeModel
from hf_pairs.batching.packing import flatten, pack
from hf_pairs.models import kernels, softmax
from hf_pairs.models.backbone import as_rows
from hf_pairs.models.objectives import OBJECTIVES, Loss, Objective
from hf_pairs.models.sentence_encoder import SentenceEncoderModel

SOME = [{"text": text, "epoch": 0} for text in [*TEXTS[:9], "Hi", " ".join(TEXTS[20:23])]]
BOTH = {"decoder": 1.0, "bag": 0.5}


def start(folder, **settings):
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return TsdaeModel.from_encoder(folder, **settings).eval(), tokenizer, DataCollatorForDenoising(tokenizer)


def padded(tokenizer, sentences):
    return dict(tokenizer.pad({"input_ids": [list(map(int, ids)) for ids in sentences]}, return_tensors="pt"))


def test_loss_and_gradients_equal_the_peers(tiny):
    model, tokenizer, collator = start(tiny(), pooling="cls")
    encoder = SentenceTransformer(tiny())
    encoder[1].pooling_mode = "cls"
    peer = DenoisingAutoEncoderLoss(encoder).eval()
    theirs = dict(peer.decoder.named_parameters())
    names = {name: name.replace("encoder.", "bert.", 1) for name, _ in model.named_parameters() if "pooler" not in name}
    for name in names:
        for ours, other in {
            "head.bias": "cls.predictions.bias",
            "head.dense": "cls.predictions.transform.dense",
            "head.norm": "cls.predictions.transform.LayerNorm",
            **{f"cross_attention.{i}.value": f"bert.encoder.layer.{i}.crossattention.self.value" for i in (0, 1)},
            **{f"cross_attention.{i}.output": f"bert.encoder.layer.{i}.crossattention.output.dense" for i in (0, 1)},
            **{f"cross_attention.{i}.norm": f"bert.encoder.layer.{i}.crossattention.output.LayerNorm" for i in (0, 1)},
        }.items():
            if name.startswith(f"objectives.decoder.{ours}"):
                names[name] = name.replace(f"objectives.decoder.{ours}", other)
        if "cross_attention" in name:  # all else must already be equal, from the checkpoint
            model.get_parameter(name).data.copy_(theirs[names[name]])

    clean = tokenizer([row["text"] for row in SOME], padding=True, return_tensors="pt")
    expected = peer([padded(tokenizer, collator.damage(SOME)), dict(clean)], None)
    loss = model(**collator(SOME)).loss
    assert_same(loss, expected)
    found, wanted = gradients(model, loss), gradients(peer.decoder, expected)
    assert_same(
        {names[name]: grad for name, grad in found.items()}, {name: wanted.pop(name) for name in names.values()}
    )
    assert wanted and all("crossattention.self" in name and grad.abs().max() < 1e-7 for name, grad in wanted.items())


@pytest.mark.parametrize("pooling", ["cls", "mean", "max"])
def test_packed_vectors_equal_the_stock_encoders(each_type, pooling):
    model, tokenizer, _ = start(each_type, pooling=pooling)
    inputs = tokenizer([row["text"] for row in SOME], padding=True, return_tensors="pt")
    stock = AutoModel.from_pretrained(each_type)
    hidden, mask = stock(**inputs).last_hidden_state, inputs["attention_mask"][..., None]
    expected = {
        "cls": hidden[:, 0],
        "mean": (hidden * mask).sum(1) / mask.sum(1),
        "max": hidden.masked_fill(mask == 0, -1e9).amax(1),
    }[pooling]
    ids, lengths = flatten(tokenizer([row["text"] for row in SOME])["input_ids"])
    rows = pack(lengths, static=pooling == "mean", input_ids=ids)
    assert len(rows["input_ids"]) < len(SOME)
    found = model(**rows).sentence_embedding
    assert_same(found, expected)
    assert_same(model(**inputs).sentence_embedding, expected)
    direction = torch.randn_like(found) / 10
    assert_same(gradients(model.encoder, (found * direction).sum()), gradients(stock, (expected * direction).sum()))


@pytest.mark.parametrize("tied", [True, False])
def test_packed_loss_equals_padded(each_type, tied):
    model, tokenizer, collator = start(each_type, objectives=BOTH, tie_decoder=tied)
    batch = collator(SOME)
    clean = tokenizer([row["text"] for row in SOME])["input_ids"]
    inputs, labels = padded(tokenizer, [ids[:-1] for ids in clean]), padded(tokenizer, [ids[1:] for ids in clean])
    plain = model(
        **padded(tokenizer, collator.damage(SOME)),
        decoder_rows=as_rows(**inputs),
        labels=labels["input_ids"].masked_fill(labels["attention_mask"] == 0, -100),
        bag=batch["bag"],
    )
    packed = model(**batch)
    assert_same(packed.sentence_losses, plain.sentence_losses)
    found = gradients(model, packed.loss)
    assert_same(found, gradients(model, plain.loss))
    assert not any(grad.is_sparse for grad in found.values())
    assert any("untied" in name for name in found) != tied


def test_no_later_token_leaks(each_type):
    model, _, _ = start(each_type)
    ids, lengths = flatten([range(10, 22), range(30, 42)])
    rows, vectors = pack(lengths, static=True, input_ids=ids), torch.randn(2, 32)
    before = model.objectives["decoder"].hidden_states(model, vectors, rows)
    rows["input_ids"][0, 7] = 99
    change = (model.objectives["decoder"].hidden_states(model, vectors, rows) - before).abs().amax(1)
    assert change[:7].max() == 0 and change[12:].max() == 0
    assert change[7:10].min() > 1e-4


def test_a_vector_does_not_depend_on_its_row_mates(each_type):
    model, _, collator = start(each_type)
    alone = model(**collator(SOME[:1])).sentence_embedding[0]
    assert_same(model(**collator(SOME)).sentence_embedding[0], alone)
    assert_same(model(**collator(SOME[::-1])).sentence_embedding[-1], alone)


def test_the_decoder_learns_to_use_the_vector(each_type):
    model, tokenizer, _ = start(each_type)
    texts = TEXTS[::40]
    batch = DataCollatorForDenoising(tokenizer, noise_ratio=0)(texts)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(80):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    shuffled = DataCollatorForDenoising(tokenizer, noise_ratio=0)(texts[1:] + texts[:1])
    shuffled |= {name: batch[name] for name in ("decoder_rows", "labels")}
    assert model(**shuffled).loss > model(**batch).loss + 0.2
    expected = tokenizer.batch_decode(tokenizer(texts)["input_ids"], skip_special_tokens=True)
    assert model.reconstruct(texts, tokenizer) == expected


def test_the_heads_start_from_the_checkpoints(each_type):
    model, _, _ = start(each_type, objectives=BOTH)
    stock, ids = AutoModelForMaskedLM.from_pretrained(each_type), torch.tensor([[0, 7, 8, 2]])
    hidden = model.encoder(ids).last_hidden_state
    for head in model.heads:
        assert_same(functional.linear(head(hidden), model.get_input_embeddings().weight, head.bias), stock(ids).logits)


@pytest.mark.parametrize("auto_class", [AutoModel, AutoModelForMaskedLM])
def test_edits_in_memory_survive(tiny, auto_class):
    stock, tokenizer = auto_class.from_pretrained(tiny()), tiny_tokenizer()
    tokenizer.add_tokens(["zebrafish"])
    stock.resize_token_embeddings(len(tokenizer))
    layers = stock.base_model.encoder.layer
    layers[0].requires_grad_(False)
    layers[1].output.dense = torch.nn.Linear(48, 32)
    edited = layers[1].output.dense.weight.detach().clone()

    model = TsdaeModel.from_encoder(stock)
    assert torch.equal(model.encoder.encoder.layer[1].output.dense.weight, edited)
    tokenizer.add_tokens(["narwhal"])
    model.resize_token_embeddings(len(tokenizer))
    found = gradients(model, model(**DataCollatorForDenoising(tokenizer)(["my zebrafish narwhal"])).loss)
    assert not any("encoder.layer.0" in name for name in found)
    assert found["objectives.decoder.head.bias"][-2:].max() < 0
    model.save_pretrained("saved")
    assert_same(TsdaeModel.from_pretrained("saved").state_dict(), model.state_dict(), 0)


def test_a_checkpoint_reloads_whole(each_type):
    model, _, collator = start(each_type, objectives=BOTH, pooling="pooler", tie_decoder=False)
    model.save_pretrained("saved")
    assert_same(TsdaeModel.from_pretrained("saved")(**collator(SOME)).loss, model(**collator(SOME)).loss, 0)


def test_half_precision_checkpoints_train_in_fp32(tiny):
    AutoModel.from_pretrained(tiny()).half().save_pretrained("half")
    assert {weight.dtype for weight in TsdaeModel.from_encoder("half").parameters()} == {torch.float32}


def test_another_model_type_is_checked_and_used():
    model, _, collator = start(save_tiny("camembert", "camembert"))
    assert gradients(model, model(**collator(SOME)).loss)["objectives.decoder.cross_attention.0.value.weight"].any()


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [("convbert", {"embedding_size": 32}), ("gpt2", {}), ("fnet", {}), ("deberta-v2", {"conv_kernel_size": 3})],
)
def test_a_model_that_would_leak_is_refused(model_type, settings):
    with pytest.raises(InputError, match="can't take packed rows"):
        TsdaeModel.from_encoder(AutoModel.from_config(tiny_config(model_type, **settings)))


def test_a_stock_trainer_trains_and_accumulates(each_type):
    def train(batch, accumulation):
        model, _, collator = start(each_type, objectives=BOTH)
        kernels.set_dropout(model, 0)
        collator.noise_ratio = 0
        args = TrainingArguments(
            "out",
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=accumulation,
            max_steps=3,
            optim="sgd",
            learning_rate=0.1,
            max_grad_norm=0,
            save_strategy="no",
            use_cpu=True,
        )
        dataset = Dataset.from_dict({"text": TEXTS[:48]})
        trainer = Trainer(model, args, collator, dataset, dataset)
        before = trainer.evaluate()["eval_loss"]
        trainer.train()
        assert trainer.evaluate()["eval_loss"] < before - 0.1
        return model.state_dict()

    assert_same(train(4, 4), train(16, 1))


def test_a_replica_for_data_parallel_is_refused(tiny):
    model, _, collator = start(tiny())
    with pytest.raises(InputError, match="accelerate launch"):
        model._replicate_for_data_parallel()(**collator(SOME))


@pytest.mark.parametrize(("autocast", "tolerance"), [(False, 1e-5), (True, 2e-2)])
def test_the_chunked_output_layer_equals_the_plain_one(monkeypatch, autocast, tolerance):
    monkeypatch.setattr(softmax, "_TOKENS_AT_ONCE", 16)
    monkeypatch.setitem(softmax._FLOAT_LOGITS_AT_ONCE, "cpu", 500)
    torch.manual_seed(0)
    inputs = [(torch.randn(shape) / 2).requires_grad_() for shape in ((50, 8), (100, 8), (100,))]
    targets, weights = torch.randint(100, (50, 3)), torch.rand(50, 3)
    with torch.autocast("cpu", enabled=autocast):
        total, terms = softmax.softmax_loss(*inputs, targets, weights)
    expected = -(functional.linear(*inputs).log_softmax(1).gather(1, targets) * weights).sum(1)
    assert_same(terms, expected, tolerance)
    assert_same(torch.autograd.grad(total / 7, inputs), torch.autograd.grad(expected.sum() / 7, inputs), tolerance / 4)


def test_bit_dropout_drops_its_share_and_follows_the_seed():
    dropout, ones = kernels.BitDropout(0.1), torch.ones(999, 333)
    torch.manual_seed(1)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.002)
    assert first.mean() == pytest.approx(1, abs=0.003)
    torch.manual_seed(1)
    assert torch.equal(dropout(ones), first) and not torch.equal(first, second)
    assert torch.equal(dropout.eval()(ones), ones)


def test_an_objective_is_added_by_listing_it(tiny, monkeypatch):
    class Short(Objective):
        targets = ("anchor",)

        def forward(self, model, batch):
            terms = batch.vectors.square().sum(1) * batch.token_counts
            return Loss(terms.sum(), terms.detach())

    monkeypatch.setitem(OBJECTIVES, "short", Short)
    model, _, collator = start(tiny(), objectives=BOTH)
    before = model(**collator(SOME))
    assert model.targets == {"bag"}
    model.set_objectives(BOTH | {"short": 2})
    added = 2 * before.sentence_embedding.square().sum(1) * before.token_counts
    assert_same(model(**collator(SOME)).sentence_losses, before.sentence_losses + added)
    assert model.targets == {"bag", "anchor"}


def test_the_weights_keep_the_names_and_order_that_stored_optimisers_have(tiny):
    model, _, _ = start(tiny(), pooling="pooler")
    names = [name for name, _ in model.named_parameters()]
    assert list(dict.fromkeys(name.partition(".")[0] for name in names)) == ["encoder", "objectives", "pooler"]
    plain = SentenceEncoderModel.from_encoder(tiny(), "pooler")
    assert list(plain.state_dict()) == [name for name in names if not name.startswith("objectives.")]
