"""The command line. Commands declare options and import the library only when they run, so `--help` is quick."""
