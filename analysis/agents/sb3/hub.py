"""Download of Hugging Face Hub models, named hf:OWNER/NAME or hf:OWNER/NAME@REVISION."""

from pathlib import Path

from rlvisitor.analysis.core.errors import VisitorError

HUB_PREFIX = "hf:"
DOWNLOAD_PATTERNS = ["*.zip", "*.yml", "*.pkl", "*.npz", "*monitor.csv"]


def download_model(name: str) -> tuple[Path, str]:
    """Download the model `name`, and return its directory in the Hub's cache and its repository id."""
    from huggingface_hub import snapshot_download

    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    try:
        directory = snapshot_download(repository, revision=revision or None, allow_patterns=DOWNLOAD_PATTERNS)
    except Exception as error:
        cause = str(error).strip().partition("\n\nPlease")[0].replace("\n", " ")
        raise VisitorError(f"Cannot download {repository} from Hugging Face: {cause}") from error
    return Path(directory), repository
