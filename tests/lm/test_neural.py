import random

import pytest
import torch
import transformers
from support import tiny_causal_lm

from espresso_ext import EspressoError
from espresso_ext.data.text import join_words
from espresso_ext.lm.neural import NeuralLm

WORDS = ["i", "saw", "the", "cat", "in", "london", "zebra"]
TEXT = ["The cat I saw in London. The cat saw the cat in London!"] * 5


def plain_cost(folder, prompt, text, marks=(".", "?", "!")):
    """One sentence alone, by transformers' own masks and positions."""
    tokenizer, model = folder
    before = [tokenizer.bos_token_id, *tokenizer.encode(prompt)]
    tokens = before + tokenizer.encode(text)
    scores = model(torch.tensor([tokens])).logits[0].log_softmax(1).detach()
    ends = [*tokenizer.convert_tokens_to_ids(list(marks)), tokenizer.eos_token_id]
    words = sum(scores[place - 1, tokens[place]] for place in range(len(before), len(tokens)))
    return -float(words + scores[-1, ends].logsumexp(0))


@pytest.mark.parametrize(("kind", "examples"), [("gpt2", []), ("gpt2", [["the", "cat"]]), ("llama", [["the", "cat"]])])
def test_shared_prefixes_cost_what_each_sentence_costs_alone(tmp_path, kind, examples):
    loaded, generator = tiny_causal_lm(tmp_path, TEXT, kind), random.Random(0)
    sentences = [[], *(generator.choices(WORDS, k=generator.randint(1, 7)) for _ in range(80))]
    lm = NeuralLm(str(tmp_path), examples, exact=True)
    expected = [plain_cost(loaded, "The cat.\n" * len(examples), lm.written(words)) for words in sentences]
    assert lm.costs(sentences) == pytest.approx(expected, abs=1e-3)
    assert NeuralLm(str(tmp_path), examples).costs(sentences) == pytest.approx(expected, rel=0.02)


def test_a_full_stop_with_its_line_break_ends_a_sentence(tmp_path):
    _, model = tiny_causal_lm(tmp_path, TEXT)
    tokenizer = transformers.Qwen2Tokenizer().train_new_from_iterator(["The cat.\n"] * 9, 300, show_progress=False)
    tokenizer.bos_token = tokenizer.eos_token
    tokenizer.save_pretrained(tmp_path)
    [stop] = tokenizer.tokenize(".\n")
    expected = plain_cost((tokenizer, model), "The cat.\n", "The cat", [".", "?", "!", stop])
    lm = NeuralLm(str(tmp_path), [["the", "cat"]], exact=True)
    assert lm.costs([["the", "cat"]]) == pytest.approx([expected], abs=1e-3)


def test_words_get_their_usual_letter_case(tmp_path):
    tiny_causal_lm(tmp_path, TEXT)
    lm = NeuralLm(str(tmp_path))
    assert lm.written(["in", "LONDON", "i", "SAW", "eBay"]) == "In London I saw eBay"
    assert join_words(["我", "们", "ok", "go", "好"]) == "我们 ok go 好"


def test_a_sentence_that_the_model_has_no_room_for_is_refused(tmp_path):
    tiny_causal_lm(tmp_path, TEXT)
    with pytest.raises(EspressoError, match=r"a hypothesis has 20\d tokens, .* has room for 127"):
        NeuralLm(str(tmp_path)).costs([["cat"] * 200])


def test_what_is_not_a_causal_lm_is_refused(tmp_path):
    with pytest.raises(EspressoError, match="does not load as a causal LM"):
        NeuralLm(str(tmp_path))
    tokenizer, _ = tiny_causal_lm(tmp_path, TEXT)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes)
    transformers.BertForMaskedLM(config).save_pretrained(tmp_path)
    with pytest.raises(EspressoError, match="not a whole causal LM"):
        NeuralLm(str(tmp_path))
    tiny_causal_lm(tmp_path / "other", TEXT)[1].save_pretrained(tmp_path / "alone")
    with pytest.raises(EspressoError, match="has no tokenizer"):
        NeuralLm(str(tmp_path / "alone"))
