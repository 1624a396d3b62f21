"""The tokenizer's settings. All but `kind`, `codes` and `patch` are the VQ-VAE's."""

import abc
import dataclasses

from tokwm_jax.core import limits
from tokwm_jax.core.settings import chosen, stated


@dataclasses.dataclass(frozen=True)
class TokenizerConfig:
    kind: str = stated(
        "vqvae",
        "the paper's VQ-VAE, a dictionary of patches, Atari's objects and scenery, or each colour's place",
        choices=("vqvae", "patches", "objects", "tracks"),
        factory=True,
    )
    tokens: int = stated(16, "tokens K of a frame, a square number", at_least=1, at_most=400)
    codes: int = stated(512, "codebook size V", at_least=2, at_most=32768)
    patch: int = chosen(0, "pixels to a side of a patch; 0 is 7 for Atari, and 1 for MinAtar", at_least=0)
    width: int = stated(512, "size of a code vector", at_least=1)
    channels: int = chosen(
        128, "channels of the map (21x21 for Atari); the stage before has half", at_least=2
    )
    blocks: int = chosen(
        2, "residual 3x3 convolution blocks on the map, each way", at_least=0, at_most=limits.LAYERS
    )
    decoder_context: bool = chosen(
        False, "the decoder also sees a patch's position and the whole frame's codes"
    )


@dataclasses.dataclass(frozen=True)
class TokenizerLearningConfig:
    epochs: float = stated(100.0, "frames drawn, in multiples of the training set", above=0)
    batch: int = stated(256, "frames in a batch", at_least=1)
    rate: float = stated(3e-4, "learning rate of encoder and decoder", at_least=0)
    weight_decay: float = stated(1e-4, "their weight decay", at_least=0)
    commitment: float = stated(0.1, "weight of the commitment loss", at_least=0)
    codebook: str = chosen(
        "ema", "train the codebook by moving averages, or by gradient", choices=("ema", "gradient")
    )
    ema_decay: float = stated(0.8, "decay of the codebook's moving averages", above=0, below=1)
    codebook_rate: float = stated(1e-4, "learning rate of the codebook, when trained by gradient", at_least=0)
    revive_after: int = chosen(
        20, "updates without use after which a code is moved onto the data; 0 is never", at_least=0
    )
    motion_weight: float = stated(1.0, "weight of moving pixels in the MSE; 1 is plain MSE", above=0)


@dataclasses.dataclass(frozen=True)
class TokenizingConfig(abc.ABC):
    """What our tokenizers read of a run's whole configuration."""

    precision: str = chosen(
        "auto",
        "type of matrix work; auto is Table 14's bfloat16 on GPU and TPU, and float32 on CPU",
        choices=("auto", "float32", "bfloat16"),
    )
    tokenizer: TokenizerConfig = TokenizerConfig()

    @property
    @abc.abstractmethod
    def frame(self) -> tuple[int, int, int]: ...

    @property
    @abc.abstractmethod
    def pretraining_games(self) -> tuple[str, ...]: ...

    @property
    @abc.abstractmethod
    def tokenizer_learning(self) -> TokenizerLearningConfig: ...
