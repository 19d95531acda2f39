from support import tiny_causal_lm

from espresso_ext.kaldi.nbest import NeuralRescoring, add_neural_costs, neural_progress


def test_progress_is_the_share_of_the_lists_that_is_scored(tmp_path):
    tiny_causal_lm(tmp_path / "lm", ["The cat."])
    NeuralRescoring(str(tmp_path / "lm"), 0.1, 5, 0.5).save(tmp_path)
    (tmp_path / "words.txt").write_text("<eps> 0\ncat 1\n")
    lists = [tmp_path / ".nbest.1", tmp_path / ".nbest.2"]
    for file, count in zip(lists, (1, 3), strict=True):
        file.write_text("u-1\n0 1 1 1,2,3\n1\n\n" * count)
    progress = neural_progress(lists)
    shares = [progress()]
    for file in lists:
        add_neural_costs(tmp_path, [file], "cpu")
        shares.append(progress())
    assert shares == [0, 0.25, 1] and neural_progress(lists)() == 0
