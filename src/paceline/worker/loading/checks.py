"""Finding out what would stop a model from serving, without loading its weights."""

from contextlib import ExitStack

from paceline.core.settings import Settings
from paceline.models.files import open_model
from paceline.models.locate import find_files
from paceline.native.kernels import flat_kernels
from paceline.worker.loading.description import check_flags
from paceline.worker.loading.dry_run import DryRun
from paceline.worker.loading.layout import without_missing_gpus
from paceline.worker.loading.sizing import asked_shape


def check(settings: Settings, resources: ExitStack) -> None:
    """Raises what a load would, short of a lack of memory. It downloads the model if a load would."""
    files = find_files(settings)
    flat_kernels().choose(settings.compute.kernels)
    for adapter in settings.loading.adapters:
        open_model(adapter.path)
    # An RPC worker may be busy with the model that is loaded now.
    if not (settings.compute.rpc_workers or files.target.is_encoder):
        settings = without_missing_gpus(settings)
        dry_run = DryRun(files, settings, resources)
        dry_run.footprint(asked_shape(dry_run.model, settings, max_draft_length=0))
        check_flags(files, settings, dry_run.model.vocabulary)
