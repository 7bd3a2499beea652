"""Turns the samples that were drawn into batches, ahead of the training loop.

fields       where each window lies
batch_maker  one native call that gathers them all, and the other entries of a batch
per_sample   fields that the user's own function makes
delivery     tensors, and the copy to a device; `cuda` and `pinned` do that for a GPU
destination  chooses the delivery
disposal     frees old batches
feed         runs those steps on background threads
"""
