"""The sets and folders of one experiment.

A folder's name holds the options that shaped it, so two experiments share what they can and keep the rest apart.
"""

from dataclasses import replace
from pathlib import Path

from espresso_ext.acoustic.objectives import OBJECTIVES, LatticeFreeMmi
from espresso_ext.recipe.choices import TokenChoice
from espresso_ext.recipe.options import DEFAULT_BEAM, GMM_SIZES, NO_LM, RecipeOptions
from espresso_ext.recipe.sizes import Sizes, choose_sizes
from espresso_ext.runtime.values import ESPEAK, layers_of


def short_id(text: str) -> int:
    """The number that `echo "$text" | cksum` prints. The names of existing folders depend on it."""
    data = f"{text}\n".encode(errors="surrogateescape")
    crc = 0
    for byte in data + len(data).to_bytes((len(data).bit_length() + 7) // 8, "little"):
        crc ^= byte << 24
        for _ in range(8):
            crc = (crc << 1) ^ (0x104C11DB7 if crc >> 31 else 0)
    return crc ^ 0xFFFFFFFF


def _file_id(path: str) -> str:
    """A name for a file or folder that is the same from any working directory."""
    real = Path(path).resolve() if Path(path).is_dir() else Path(path).parent.resolve() / Path(path).name
    return f"{real.name}-{short_id(str(real))}"


def _lm_name(options: RecipeOptions) -> str:
    """A name for the LM, or "" for the recipe's own."""
    if options.lm == NO_LM:
        return "lm-none"
    files = {"": options.lm, "-text": options.lm_text, "-mix": options.mix}
    name = "".join(f"{kind}-{_file_id(path)}" for kind, path in files.items() if path)
    name += "".join(f"-{value}{limit.removeprefix('max_')}" for limit, value in options.lm_sizes.items())
    return name and f"lm{name}"


def untranscribed_dir(options: RecipeOptions) -> Path | None:
    """The data dir into which --untranscribed is cut."""
    name = options.untranscribed and f"data/untranscribed-{short_id(_file_id(options.untranscribed))}"
    return options.work_dir / name if name else None


class Experiment:
    """Its folders become the variables of run.sh that have the same names."""

    recognizer: Path

    def __init__(self, options: RecipeOptions, choice: TokenChoice, sizes: Sizes) -> None:
        self.options, self.choice, self.sizes = options, choice, sizes
        self.data, self.exp = options.work_dir / "data", options.work_dir / "exp"
        self.has_text = options.has_text
        self.is_student = options.distill or (options.encoder == "fbank" and choice.is_continuous)
        self.needs_numerators = OBJECTIVES[sizes.criterion].targets == "numerators"
        self.is_ctc = OBJECTIVES[sizes.criterion].targets == "transcripts"
        self.xent = options.xent if sizes.criterion == LatticeFreeMmi.name else None
        self.labeller = self._labeller() if options.untranscribed else None
        """The experiment whose recognizer transcribes --untranscribed."""
        self._name_sets()
        self._name_kaldi_folders()
        self._name_token_folders()
        self._name_model_folders()

    @classmethod
    def of(cls, options: RecipeOptions, choice: TokenChoice) -> "Experiment":
        """The experiment with the sizes that suit its speech."""
        return cls(options, choice, choose_sizes(options, options.work_dir / "data/train", untranscribed_dir(options)))

    def frames_folder(self, layer: int | str) -> Path:
        if self.options.encoder == "fbank":
            return self.exp / "fbank"
        encoder = self.adapted.parent.name if self.adapted else self._encoder_name
        return self.exp / f"{encoder}-layer{layer}-{self.options.precision}"

    @property
    def transcripts(self) -> Path:
        """The folder of the encoder's own transcripts."""
        return self.exp / f"{self._encoder_name}-transcripts-{self.options.precision}"

    @property
    def _encoder_name(self) -> str:
        encoder = self.options.encoder
        return _file_id(encoder) if Path(encoder).exists() else encoder.replace("/", "-")

    def _labeller(self) -> "Experiment":
        """The same experiment on the transcribed speech alone. A student's is the model that reads its tokens."""
        options = replace(self.options, untranscribed="")
        if options.distill:
            options = replace(options, distill=False, musan_dir="", am_options=())
        return Experiment.of(options, self.choice)

    def _name_sets(self) -> None:
        options, is_large = self.options, self.sizes.quantizer_hours is not None
        self.train_set, self._set_suffix = ("train_sp", "-sp") if options.speed_perturb else ("train", "")
        self.gmm_set, self.labelled, self._auto_suffix = "train", None, ""
        if self.labeller:
            source = f"{self.labeller.recognizer.relative_to(self.exp)} {_file_id(options.untranscribed)}"
            self._auto_suffix = f"-auto{short_id(source)}"
            self.labelled = self.data / self._auto_suffix.removeprefix("-")
            self.train_set = self.gmm_set = self.train_set + self._auto_suffix
            self._set_suffix += self._auto_suffix
        self.eval_sets = list(options.eval_sets)
        if not self.has_text and not (self.data / "dev").is_dir():
            self.eval_sets = []
        # Of a large training set, only the part that the quantizer learns from has its features stored.
        self.quantizer_set, self._hours_suffix = self.train_set, ""
        if is_large and not self.choice.is_continuous:
            self._hours_suffix = f"-{options.quantizer_hours:g}h" if "quantizer_hours" in options.changed else ""
            self.quantizer_set += f"_quantizer{self._hours_suffix}"
        self.feature_sets = [self.quantizer_set, *self.eval_sets]
        self.dtype = "float16" if is_large and self.choice.is_continuous else "float32"
        # A student computes its fbank from cuts as it trains, if it hears noise or the corpus is large.
        self.cuts = None
        if self.is_student and (options.musan_dir or is_large):
            name = "cuts-musan" if options.musan_dir else "cuts"
            self.cuts = self.data / f"{name}{self.train_set.removeprefix('train')}"
            if not options.distill:
                self.feature_sets, self.dtype = self.eval_sets, "float32"

    def _name_kaldi_folders(self) -> None:
        """Another lexicon needs another GMM and acoustic model. Another LM needs only other graphs."""
        options = self.options
        lexicon = options.lexicon and f"-{ESPEAK if options.lexicon == ESPEAK else _file_id(options.lexicon)}"
        if lexicon and options.guess_pronunciations:
            lexicon += "-guessed"
        if options.init:
            lexicon += f"-init{short_id(options.init)}"
        letters = "-letters" if self.is_ctc else lexicon
        sizes = "".join(f"-{name}{getattr(options, name):.12g}" for name in GMM_SIZES if name in options.changed)
        self._gmm_suffix = lexicon + sizes + self._auto_suffix
        self._lm_name = lm = _lm_name(options)
        self.dict, self.lang = self.data / f"dict{letters}", self.data / f"lang{letters}"
        self.trained_lm = self.data / f"lm{lexicon}"
        self.lm_dict, self.lm_lang = (
            folder.with_name(f"{folder.name}-{lm}") if lm else folder for folder in (self.dict, self.lang)
        )
        if self.labeller:  # Automatic transcripts have the LM's words.
            self.dict = self.lm_dict
        # The models are trained with a lang dir of the transcripts' words alone, so that new words do not redo them.
        self.lang = self.data / f"lang{letters}{self._auto_suffix}-training"
        self.gmm, self.chain = self.exp / f"gmm{self._gmm_suffix}", self.exp / f"chain{self._gmm_suffix}"
        self.baseline = self.gmm / self._lm_name
        self.targets = self.chain / "numerators" if self.needs_numerators else self.gmm / "ali"
        self.graph = (self.chain if self.needs_numerators else self.gmm) / self._lm_name / "graph"
        self.graph_lm = None if options.lm == NO_LM else self.lm_dict / "lm.arpa"
        if self.is_ctc:
            self.targets, self.graph = self.data, self.exp / "ctc" / self._lm_name / "graph"

    def _name_adaptation_folders(self) -> None:
        options, self.adapted, self.frozen = self.options, None, None
        if options.adapts:
            top = layers_of(self.choice.layer)[-1]
            below = max(top - options.adapt_layers, 0)
            name = f"{self._encoder_name}-adapted{below + 1}to{top}{self._set_suffix}"
            name += f"-{short_id(' '.join(options.adapt_options))}" if options.adapt_options else ""
            self.adapted = self.exp / name / f"encoder-{options.precision}"
            self.frozen = self.exp / f"{self._encoder_name}-layer{below}-{options.precision}/frozen{self._set_suffix}"

    def _name_token_folders(self) -> None:
        self._name_adaptation_folders()
        choice, frames = self.choice, self.frames_folder(self.choice.layer)
        name = f"{choice.quantizer}-{choice.num_codebooks}x{choice.codebook_size}"
        name += "-product" if self.options.layout == "product" else ""
        name = "continuous" if choice.is_continuous else name + self._hours_suffix
        name = (f"init{short_id(self.options.init)}" if self.options.init else name) + self._set_suffix
        self.feats, self.fbank = frames / "feats", self.exp / "fbank/feats"
        self.quant = Path(self.options.init or frames / name) / "quantizer"
        name += f"-penalty{penalty:g}" if (penalty := self.options.duration_penalty) else ""
        self.tokens, self.measures = frames / name / "tokens", frames / name / f"measures{self._gmm_suffix}"

    def _name_model_folders(self) -> None:
        options = self.options
        self.inputs = self.fbank if self.is_student else self.feats if self.choice.is_continuous else self.tokens
        self.train_inputs = self.cuts / f"cuts_{self.train_set}.jsonl.gz" if self.cuts else self.inputs / self.train_set
        name = f"{options.am}-{self.sizes.criterion}" + ("" if self.xent is None else f"-xent{self.xent:g}")
        name += "-student" if options.distill else ""
        name += "-musan" if options.musan_dir else ""
        name += f"-{short_id(' '.join(options.am_options))}" if options.am_options else ""
        name += f"-seed{options.seed}" if options.seed else ""
        self.model = self.tokens.with_name(name + self._gmm_suffix)
        search = self.model / self._lm_name / ("" if options.beam == DEFAULT_BEAM else f"beam{options.beam:g}")
        self.decoded = search / "decode"
        if options.rescore_lm:
            search /= f"rescored-{Path(options.rescore_lm).name}-{short_id(options.rescore_lm)}"
        self.lattices, self.scores, self.recognizer = search / "decode", search / "score", search / "recognizer"
