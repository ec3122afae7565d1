"""Conversion of stored episodes to the headers of workspace formats 1 and 2."""

import json
import zipfile

from rlvisitor.cache.episodes import format as episode_format

FORMAT_3_KEYS = ("step_cap", "is_step_cap_inferred", "step_limit", "env_args", "ending")


def downgrade_headers(workspace):
    """Remove the keys that formats 1 and 2 lack from the header of every episode and bundle."""
    for path in workspace.store.root.glob("agents/*/episodes/*.zip"):
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        [header_name] = members.keys() & {episode_format.HEADER, episode_format.BUNDLE_HEADER}
        header = json.loads(members[header_name])
        for info in header.get("infos") or [header["info"]]:
            for key in FORMAT_3_KEYS:
                info.pop(key, None)
        members[header_name] = json.dumps(header).encode()
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in members.items():
                archive.writestr(name, data)
