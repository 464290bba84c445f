"""What differs between the kinds of drafter that can be trained."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from paceline.core.errors import ModelError
from paceline.models.files import ModelFile
from paceline.models.layer_drafters import GIVE_LAYERS
from paceline.native.passes import Features, Output, Row
from paceline.tools.training.lexicon import Lexicon

if TYPE_CHECKING:
    from torch import Tensor

    from paceline.tools.training.network import Network


class Recipe(NamedTuple):
    reads: Features
    new_network: Callable[[Lexicon, "Tensor"], "Network"]  # The tensor has a sample of the target's rows.

    def row_of(self, output: Output) -> Row:
        """Returns what the drafter reads of a pass over one token."""
        return output.keep_layers(1)[0] if self.reads.layers else output.hidden[0]


def eagle_for(target: ModelFile) -> Recipe:
    """It reads the token's embedding, a late layer and the last."""
    if target.architecture not in GIVE_LAYERS:
        raise ModelError(
            f"no drafter can be trained for {target.path.name}: "
            f"libllama does not give the layers of a {target.architecture} model"
        )
    layers = 0, 2 * target.n_layers // 3, target.n_layers - 1

    def new_network(lexicon: Lexicon, sample: "Tensor") -> "Network":
        from paceline.tools.training.eagle import Eagle

        return Eagle(target, layers, lexicon, sample)

    return Recipe(Features(layers=layers), new_network)
