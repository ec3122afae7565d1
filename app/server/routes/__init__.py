"""Flask routes for media, downloads and uploads, which bypass Dash callbacks."""
