"""Patterns for the names of arguments whose values must not be shared."""

CREDENTIAL_NAME_PATTERN = (
    r"(?:password|passwd|passphrase|secret|token|credentials?|authorization|cookie|signature"
    r"|(?<![a-z])(?:auth|pass(?!enger|ive)|pwd|dsn|sig(?!ma|moid|nal|ned))"
    r"|(?:api|access|secret|private|licen[cs]e|ssh)[_-]?key)"
)
PATH_NAME_PATTERN = r"(?:path|file|filename|dir|directory|folder|root)s?"
