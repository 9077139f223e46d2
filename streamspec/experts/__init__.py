"""Mixtures of linear regressions, with a gate, from a stream of (x, y).

Start with `algorithm`, which has the method. A row goes through the modules in this order:

    estimator -> records (dates) -> buffer -> state (sketch, online, drift)    at each flush
    sketch -> spectral -> polish (search, em) -> state                         at each refresh
    state -> publish -> drift -> live -> forecast (inputs)                     at each prediction
    state -> publish -> snapshot -> summary (equations, rules)                 when it is read
"""
