"""The HTTP server: the Dash application factory, authentication, routes and the Flask mount."""
