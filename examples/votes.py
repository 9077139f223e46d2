"""Do people who judge language models agree? Learn from their votes, predicting each one first.

Run it on crowd-comparisons.csv of Dmitry Ustalov's LLMFAO (CC BY 4.0), which is at
https://github.com/dustalov/llmfao, or on any table with the columns worker, left, right and winner.
"""

import sys

from river import metrics, stream

import streamspec

OUTCOMES = {"left": True, "right": False, "tie": 0.5}

model, single = streamspec.MixedRankings(n_rankings=5), streamspec.MixedRankings(n_rankings=1)
losses = {"with taste groups": metrics.LogLoss(), "with one ranking": metrics.LogLoss()}
for row, winner in stream.iter_csv(sys.argv[1], target="winner"):
    vote = {"user": row["worker"], "left": row["left"], "right": row["right"]}
    for learner, loss in zip((model, single), losses.values(), strict=True):
        if winner != "tie":
            loss.update(OUTCOMES[winner], learner.predict_proba_one(vote))
        learner.learn_one(vote, OUTCOMES[winner])

print(model.refresh().reason)
for group in model.snapshot().describe(3)["groups"]:
    print(f"\n{group['weight']:.0%} of the votes, dispersion {group['dispersion']:.2f}")
    print("  best:   ", " > ".join(group["best"]))
    print("  favours:", "; ".join(group["favourites"]))
print()
for name, loss in losses.items():
    print(f"log-loss {name}: {loss.get():.3f}")
