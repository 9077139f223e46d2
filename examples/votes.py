"""Find the groups among the voters of an election, and what someone's first choices predict.

Run it on the ballots of Dublin West in 2002, which are 00001-00000002.soi of PrefLib's Irish
election data (https://preflib.github.io), or on any other file of ranked lists or votes.
"""

import sys

import streamspec

model = streamspec.MixedRankings()
streamspec.learn(model, sys.argv[1])
snapshot = model.snapshot()
print(f"{snapshot.n_seen:,} ballots: {snapshot.reason}")

for group in snapshot.describe(3)["groups"]:
    print(f"\n{group['weight']:.0%} of the voters, dispersion {group['dispersion']:.2f}")
    print("  best:", " > ".join(map(str, group["best"])))
    order = snapshot.orders[snapshot.ids.index(group["id"])]
    voter = snapshot.taste([({"ranking": [order[0], order[-2], order[-1]]}, None)])
    for who, user in (("anyone", None), (f"one who put {order[0]} first", voter)):
        vote = {"user": user, "left": order[1], "right": order[-3]}
        chance = snapshot.predict_proba_one(vote)[True]
        print(f"  {chance:.0%} that {who} prefers {order[1]} to {order[-3]}")
