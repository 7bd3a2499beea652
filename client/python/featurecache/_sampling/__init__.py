"""Which samples a rank draws, and in what order. Nothing here reads a sample.

    samples    what an epoch is made of, and each node's order of it
    buckets    batches of like length or of one group
    schedule   this rank's batches from that order
    sampler    the same from the user's own sampler
    position   a point between two batches, and its saved form

No random generator is kept. Every random choice is a hash of the seed, the epoch, its purpose and
the sample's key. So any rank can work out any part of an epoch, a resume replays nothing, and an
order does not change with the version of NumPy.
"""
