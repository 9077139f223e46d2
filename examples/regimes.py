"""Find the tariffs behind simulated taxi fares, and draw them to regimes.png. Needs matplotlib.

Nothing in a ride says which tariff it had, although long rides are more often at the flat rate.
"""

import numpy as np
from matplotlib.figure import Figure

import streamspec

rng = np.random.default_rng(0)
km = rng.gamma(3, 3.5, 20_000).clip(max=32)
tariffs = np.array([3 + 1.8 * km, 6 + 2.9 * km, 52 + 0 * km])  # day, night, airport
odds = np.array([1 + 0 * km, 0.3 + 0 * km, 0.35 * (km - 21)])
fares = np.choose(np.argmax(odds + rng.gumbel(size=odds.shape), axis=0), tariffs)
fares += rng.normal(scale=1.2, size=len(km))

model = streamspec.SpectralExperts(n_experts=5, target="fare")
for distance, fare in zip(km, fares, strict=True):
    model.learn_one({"km": distance}, fare)
print(model.refresh().reason)

figure = Figure(figsize=(7, 4), layout="constrained")
axes, grid = figure.subplots(), [{"km": distance} for distance in np.linspace(0, 32, 100)]
along, rides = [x["km"] for x in grid], np.c_[km, fares][:1500]
posteriors = [model.responsibilities_one({"km": distance}, fare) for distance, fare in rides]
likeliest = np.array([max(each, key=each.get) for each in posteriors])
for expert in model.snapshot().describe()["experts"]:
    line, rule = expert["equation"], expert["rule"]
    when = f" (rule: {rule['text']}; right {rule['accuracy']:.0%} of the time)" if rule else ""
    print(f"{expert['weight']:4.0%} of the rides follow {line}{when}")
    axes.scatter(*rides[likeliest == expert["id"]].T, s=5, alpha=0.4)
    axes.plot(along, [model.predict_experts_one(x)[expert["id"]] for x in grid], label=line)
axes.plot(along, model.predict_many(grid), "k--", label="predicted mean")
axes.fill_between(
    along, *np.transpose([model.predict_interval_one(x) for x in grid]), color="0.92", zorder=0
).set_label("95% interval")
axes.set(xlabel="distance, km", ylabel="fare")
axes.legend(loc="upper left")
figure.savefig("regimes.png", dpi=110)

for fare in (21, 28):
    print(f"10 km for {fare} has log-density {model.log_density_one({'km': 10}, fare):.1f}")
