"""Helpers that write checkpoints and run directories, and snapshot a directory."""

import base64
import json
import zipfile
from collections import OrderedDict

import yaml


def save_zoo_run(directory, model, env_id, config=None, args=None):
    """Save `model` as RL Zoo would, and return the zip's path."""
    (directory / env_id).mkdir(parents=True)
    for name, settings in (
        ("args", {"env": env_id, **(args or {})}),
        ("config", {"policy": "MlpPolicy", **(config or {})}),
    ):
        (directory / env_id / f"{name}.yml").write_text(yaml.dump(OrderedDict(settings)))
    model.save(directory / f"{env_id}.zip")
    return directory / f"{env_id}.zip"


def rewrite_zip(path, pickles=None, **members):
    """Replace members of an SB3 zip, or pickles inside its `data`."""
    with zipfile.ZipFile(path) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    data = json.loads(content["data"])
    data |= {key: {":serialized:": base64.b64encode(blob).decode()} for key, blob in (pickles or {}).items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, blob in {**content, "data": json.dumps(data), **members}.items():
            archive.writestr(name, blob)


class FileCreatingPayload:
    """An object whose unpickling creates the file `path`."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def snapshot_directory(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
