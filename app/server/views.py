"""The views of a background dashboard: the frames or tabs whose location Python can read."""

import secrets
import time
from dataclasses import dataclass, field
from functools import partial

from rlvisitor.app.pages.shell import HOME_PAGE

_create_secret = partial(secrets.token_hex, 16)


@dataclass
class ViewState:
    """The location of one view. A link is a page's path without the URL prefix, then "?" and its query."""

    link: str
    explore_link: str | None = None
    """The last link to Explore, or None if the view has not displayed that page."""
    id: str = field(default_factory=_create_secret)
    ticket: str = field(default_factory=_create_secret, repr=False)
    """The secret that one browser can exchange for the server's token."""
    used_at: float = field(default_factory=time.monotonic)
    """The time of its creation, or of the last click or key press in it."""

    def __post_init__(self) -> None:
        self.set_link(self.link)

    def set_link(self, link: str) -> None:
        page, _, query = link.partition("?")
        page = page.strip("/") or HOME_PAGE
        self.link = f"{page}?{query}"
        if page == HOME_PAGE:
            self.explore_link = self.link
