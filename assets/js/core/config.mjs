// The server's configuration, which app/pages/shell.py sends once at startup.

export const config = {};

export const getMediaUrl = (path) => `${config.prefix}media/${path}`;
