"""Runs the user's function once for each file, and shares its result through the daemon.

decoder    the function and its tag, which names its results
identity   a digest of its code and of the values that it uses
encoding   a result as a file that the daemon parses
results    opens results, and decodes those that are missing
"""
