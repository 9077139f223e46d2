"""Join a model, its sources and its outputs into a run, for Python and for the command line."""
