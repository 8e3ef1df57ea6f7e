"""`brazen launch`: start a program once for each rank, on this host or over ssh."""
