"""Programs that run inside a site's containers, with Debian's Python and nothing but its standard library."""
