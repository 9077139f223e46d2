"""A leaderboard and taste groups from votes, ranked lists and ratings.

An *entry* is one vote or one rating, and a *history* is the entries of one user. A record is
checked by `records`, waits in the `buffer`, and is flushed into the `sketch`. Each flush refits the
`overall` scores, and `live` takes them on to the latest record. The steps of a refresh are in
`algorithm`, and each model's fit is in `rankings` or `ratings`.
"""
