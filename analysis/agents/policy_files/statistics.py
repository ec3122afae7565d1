"""A reader for observation statistics that were saved apart from their policy file."""

import zipfile
from pathlib import Path

import numpy as np

from rlvisitor.analysis.agents.sb3.vec_normalize import MAX_STATISTICS_BYTES, read_statistics
from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY
from rlvisitor.analysis.core.errors import VisitorError, format_error, wrap_load_errors
from rlvisitor.analysis.envs.normaliser import Normaliser

# Those of Gymnasium's `NormalizeObservation`, and of the clipping that CleanRL adds to it.
EPSILON = 1e-8
DEFAULT_CLIP = 10.0


def read_normaliser(file: Path) -> Normaliser | None:
    """Read a saved `VecNormalize`, or an .npz file with `mean`, `var` and optionally `clip`."""
    if file.suffix != ".npz":
        return read_statistics(file).normaliser
    with wrap_load_errors(file):
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_STATISTICS_BYTES:
                    raise VisitorError(f"the file is over {MAX_STATISTICS_BYTES >> 20} MB.")
            with np.load(file) as arrays:
                mean, std = arrays["mean"].astype(float), np.sqrt(arrays["var"] + EPSILON)
                clip = float(arrays.get("clip", DEFAULT_CLIP))
        except (KeyError, ValueError, TypeError, zipfile.BadZipFile) as error:
            raise VisitorError(f"expected the arrays `mean` and `var` ({format_error(error)}).") from error
        if mean.shape != std.shape:
            raise VisitorError(f"`mean` has the shape {mean.shape}, and `var` has {std.shape}.")
    return Normaliser({DEFAULT_OBSERVATION_KEY: mean}, {DEFAULT_OBSERVATION_KEY: std}, clip)
