"""Topic models.

Start with a model's own module, such as `anchor`, which has its spectral solver. `bag_of_words`
has the rest of a refresh, and `algorithm` the steps that all the models share. A document passes
through `records`, `buffer` and `sketch`, and is answered by a `snapshot`.
"""
