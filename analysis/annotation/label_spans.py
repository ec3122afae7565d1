"""Conversion of a DataFrame of steps to a label's step ranges."""

from itertools import pairwise

import numpy as np

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.labels import MAX_STEP_INDEX, Span


def convert_dataframe_to_spans(dataframe: object) -> dict[str, list[Span]]:
    """Return the step ranges by episode id of the rows of `dataframe`, which may be unordered or repeated.

    Raises:
        VisitorError: If it is not a DataFrame with episode ids in `episode` and step indices in `t`.
    """
    import pandas as pd

    if not isinstance(dataframe, pd.DataFrame):
        raise VisitorError(
            "`steps` must be a DataFrame of steps or a dict of ranges by episode id, "
            f"got {type(dataframe).__name__}. For a boolean mask, pass dataframe[mask]."
        )
    for name in ("episode", "t"):
        if (column_count := [*dataframe.columns].count(name)) != 1:
            hint = " It is in the index: call reset_index()." if name in dataframe.index.names else ""
            raise VisitorError(f"The DataFrame must have one column {name!r}, and has {column_count}.{hint}")
    if dataframe.empty:
        return {}
    codes, episode_ids = pd.factorize(dataframe["episode"], use_na_sentinel=False)
    for episode_id in episode_ids:
        if not isinstance(episode_id, str):
            raise VisitorError(f"The column 'episode' must contain episode ids, got {episode_id}.")
    if dataframe["t"].dtype.kind not in "iuf":
        raise VisitorError(f"The column 't' must contain step indices, got the dtype {dataframe['t'].dtype}.")
    steps = dataframe["t"].to_numpy(np.float64, na_value=np.nan)
    if not (is_valid := (steps >= 0) & (steps < MAX_STEP_INDEX) & (steps == np.floor(steps))).all():
        raise VisitorError(f"The column 't' must contain step indices from 0, got {steps[~is_valid][0]:g}.")
    # The stride exceeds every step index by at least 2, so no range crosses from one episode to the next.
    stride = int(steps.max()) + 2
    keys = np.sort(codes * stride + steps.astype(np.int64))
    is_gap = np.diff(keys) > 1
    span_codes, starts = np.divmod(keys[np.r_[True, is_gap]], stride)
    spans = list(zip(starts.tolist(), (keys[np.r_[is_gap, True]] % stride + 1).tolist(), strict=True))
    bounds = np.searchsorted(span_codes, np.arange(len(episode_ids) + 1)).tolist()
    return {
        episode_id: spans[start:end]
        for episode_id, (start, end) in zip(episode_ids, pairwise(bounds), strict=True)
    }
