"""Turns the samples that were drawn into batches, ahead of the training loop.

fields      where each window lies, and one native call that gathers them all
per_sample  fields that the user's own function makes
delivery    tensors, and the copy to a device
feed        runs those steps on background threads
"""
