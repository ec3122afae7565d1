"""The sign-in page for a request without the token. It is self-contained, since assets need the token too."""

from html import escape
from pathlib import Path

STYLE = """
body { display: grid; place-content: center; min-height: 90vh; margin: 0 16px; }
main { max-width: 34em; font: 15px/1.5 system-ui, sans-serif; }
h1 { margin: 0; font-size: 24px; }
form { display: flex; gap: 8px; }
input, button { padding: 7px 12px; font: inherit; }
input { flex: 1; min-width: 0; }
code { display: block; padding: 8px 12px; border-radius: 4px; background: #8882; font-size: 13px;
  overflow-wrap: anywhere; user-select: all; }
[role=alert] { color: light-dark(#b3261e, #f2b8b5); }
"""


def render_sign_in_page(token_file: Path | None, is_rejected: bool) -> str:
    """Render the page as HTML.

    Args:
        token_file: The file that holds the generated token, or None if the `token` setting was given.
        is_rejected: Whether the request supplied a wrong token.
    """
    if token_file is None:
        instructions = (
            "<p>It is the <b>token</b> setting (RLVISITOR_TOKEN) of whoever runs this dashboard.</p>"
        )
    else:
        # The reader is not authenticated, so the path must not reveal the account's name.
        is_in_home = token_file.is_relative_to(Path.home())
        path = "~" / token_file.relative_to(Path.home()) if is_in_home else token_file
        instructions = (
            "<p>Open the link that <b>rlvisitor</b> printed when it started, or copy the token from this "
            f"file, on the machine and account that run it:</p><code>{escape(str(path))}</code>"
        )
    alert = '<p role="alert">That is not the token.</p>' if is_rejected else ""
    return f"""<!doctype html><html lang="en"><title>Sign in to rlvisitor</title>
<link rel="icon" href="data:,"><meta name="color-scheme" content="light dark">
<meta name="viewport" content="width=device-width, initial-scale=1"><style>{STYLE}</style>
<main><h1>Sign in to rlvisitor</h1><p>This dashboard needs its access token.</p>
<form method="post">
<input name="token" type="password" aria-label="Token" placeholder="Token" autofocus required>
<button>Sign in</button></form>{alert}{instructions}</main></html>"""
