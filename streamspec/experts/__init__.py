"""Mixtures of linear regressions, with a gate, from a stream of (x, y).

Start with `algorithm`, which has the method. A row goes through the modules in this order:

    estimator -> records -> buffer -> state (sketch, online)       at each flush
    sketch -> spectral -> polish (search, em) -> state             at each refresh
    state -> publish -> snapshot (prediction, answers)             when the model is read
"""
