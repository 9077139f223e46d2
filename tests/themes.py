"""Small inputs that look like a user's own: prose on three themes, and a table of rides."""

import numpy as np
import pandas as pd

THEMES = [
    ["rocket", "orbit", "launch", "shuttle", "moon", "crew"],
    ["goal", "team", "season", "coach", "match", "league"],
    ["loan", "bank", "savings", "debt", "credit", "mortgage"],
]
FUNCTION_WORDS = ["the", "of", "and", "is", "with"]


def make_texts(n, seed=0):
    """Texts of one theme each, and the numbers of their themes. The last is the commonest."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, n, p=[0.2, 0.3, 0.5])
    texts = [" ".join([*rng.choice(THEMES[i], 8), *rng.choice(FUNCTION_WORDS, 6)]) for i in labels]
    return texts, labels


def make_rides(n, seed=0):
    """Two tariffs by zone, with dates, and with a few distances missing."""
    rng = np.random.default_rng(seed)
    km, zone = rng.uniform(1, 20, n), rng.choice(["city", "airport"], n)
    fare = np.where(zone == "city", 3 + 2 * km, 10 + 4 * km) + rng.normal(0, 0.3, n)
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 2000, n), "h")
    km[::50] = np.nan
    return pd.DataFrame({"km": km, "zone": zone, "when": when, "fare": fare})
