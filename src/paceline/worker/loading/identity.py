"""All that a slot's raw state depends on. Under any other identity, only its tokens are of use."""

import hashlib
from dataclasses import dataclass, replace

from paceline.core.settings import Settings
from paceline.core.versions import VERSION
from paceline.models.files import ModelFile
from paceline.models.identity import FileIdentity
from paceline.models.locate import Located
from paceline.models.names import part_paths
from paceline.native.context import Context
from paceline.native.library import library_files
from paceline.worker.loading.projectors import ProjectorPlan


@dataclass(frozen=True)
class Identity:
    fingerprint: str
    family: str  # what a model shares with its fine-tunes and other quantisations, which can run its tokens
    weights: FileIdentity  # the target's and its adapters'
    drafters: FileIdentity
    projector: FileIdentity
    build: FileIdentity
    settings: str = ""
    projector_settings: str = ""

    @classmethod
    def before_loading(cls, files: Located, settings: Settings) -> "Identity":
        target, adapters = files.target, [adapter.path for adapter in settings.loading.adapters]
        drafters = [one for one in files.drafters if one is not target]
        return cls(
            target.fingerprint,
            family=f"{target.architecture} {target.n_layers} {target.width} {target.n_vocab}",
            weights=FileIdentity([*part_paths(target.path), *adapters]),
            drafters=FileIdentity(part for one in drafters for part in part_paths(one.path)),
            projector=FileIdentity([files.projector] if files.projector else []),
            build=FileIdentity(library_files()),
        )

    def as_loaded(
        self, circumstances: str, file: ModelFile, target: Context, projector: ProjectorPlan | None
    ) -> "Identity":
        """`circumstances` stands for the devices, the kernels and the shapes of the contexts."""
        if "rope_factors_long.weight" in file.tensors:  # The context's size decides whether they apply.
            circumstances += f" {target.slot_cells}"
        return replace(
            self, settings=circumstances, projector_settings=ascii(projector and projector.options)
        )

    def of_state(self, *, has_media: bool) -> str:
        """It reads no file, so it may be asked for often."""
        parts = [VERSION, self.build.digest(), self.weights.digest(), self.drafters.digest(), self.settings]
        if has_media:
            parts += self.projector.digest(), self.projector_settings
        return hashlib.sha256(ascii(parts).encode()).hexdigest()
