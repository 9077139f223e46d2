"""The E-step for tokens in order, where each draw of a topic lasts for a run of tokens."""

import numpy as np

from streamspec.kernels.compiling import kernel
from streamspec.kernels.simd import Width, load, row_sum, store
from streamspec.kernels.topics import SELF_DISCOUNT, WeightedCsr
from streamspec.types import Array


@kernel
def infer_topic_runs(
    documents: WeightedCsr,
    topics: Array,
    prior: Array,
    run_law: Array,
    steps: int,
    scratch: tuple[Array, Array],
    results: tuple[Array, Array, Array],
    width: Width,
) -> None:
    """Take `steps` forward-backward passes over each document, updating its mix of topics.

    Each topic has two hidden states: the head of a run, and its tail, which is any later token.
    A document has an entry for each token, whose count is 0 if the token is unknown. `topics` is
    (n_words, width), and `prior` has their Dirichlet weights. `run_law` has three probabilities:
    that a run continues after its head, that it continues after a later token, and that a
    document's first token is a head. `scratch` is (2 * longest, width) and (longest,).

    `results` has three arrays. The runs of each topic in each document, (n_documents, width), are
    updated in place. The last pass adds the expected counts to the second, (n_words, width),
    unless it is empty, and the log-likelihoods to the third, (n_documents,).
    """
    starts, words, counts, weights = documents
    forward, scales = scratch
    usage, word_counts, log_likelihoods = results
    one = np.float32(1)
    stay_head, stay_tail, first_is_head = run_law[0], run_law[1], run_law[2]
    alpha = load(prior, 0, width)
    for d in range(len(weights)):
        first, length = starts[d], starts[d + 1] - starts[d]
        used = load(usage, d, width)
        for step in range(steps):
            is_last = step == steps - 1
            mix = used * used / (used + SELF_DISCOUNT) + alpha
            mix = mix * (one / row_sum(mix))

            # The forward pass normalises at each token, and keeps the scales for the way back.
            head, tail = mix * first_is_head, mix * (one - first_is_head)
            for t in range(length):
                if counts[first + t]:
                    row = load(topics, words[first + t], width)
                    head, tail = head * row, tail * row
                scale = scales[t] = one / (row_sum(head + tail) + np.float32(1e-30))
                head, tail = head * scale, tail * scale
                store(forward, 2 * t, head)
                store(forward, 2 * t + 1, tail)
                ended = row_sum(head * (one - stay_head) + tail * (one - stay_tail))
                head, tail = mix * ended, head * stay_head + tail * stay_tail
                if is_last:
                    log_likelihoods[d] -= np.log(scale)

            used = alpha * 0.0
            backward_head = backward_tail = used + 1.0
            for t in range(length - 1, -1, -1):
                head = load(forward, 2 * t, width) * backward_head
                tail = load(forward, 2 * t + 1, width) * backward_tail
                # A run that began before the document counts at its first token.
                used = used + head if t else used + head + tail
                if counts[first + t]:
                    word = words[first + t]
                    row = load(topics, word, width)
                    backward_head, backward_tail = backward_head * row, backward_tail * row
                    if is_last and len(word_counts):
                        so_far = load(word_counts, word, width)
                        store(word_counts, word, so_far + (head + tail) * weights[d])
                redrawn = row_sum(mix * backward_head) * scales[t]
                continued = backward_tail * scales[t]
                backward_head = continued * stay_head + redrawn * (one - stay_head)
                backward_tail = continued * stay_tail + redrawn * (one - stay_tail)
        store(usage, d, used)
